/* Serves `tinyseg flash` and `tinyseg run --on PORT` on the console. docs/device.md describes the messages,
 * and tinyseg/target/link.py is the other end. */
#ifndef LINK_H
#define LINK_H

#include "tinyseg.h"

typedef enum { SELF_TEST_PASSED, SELF_TEST_REFUSED, SELF_TEST_WRONG_OUTPUT, SELF_TEST_WRONG_LOGITS } self_test_verdict;

/* Never returns. `cycles` are those of the self-test's inference. */
void link_serve(tinyseg_model *model, self_test_verdict verdict, uint64_t cycles);

#endif
