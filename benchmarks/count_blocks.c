/* A QEMU plugin that counts how often each block of guest code runs, and how often it leaves by a jump.
 *
 * Counting starts at the block at address START and ends at the next block at STOP. At exit, blocks.txt
 * gets one line a block: first address, instructions, runs, jumps. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* Distributions ship QEMU without its plugin header, so we declare the few functions that we call. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_atexit_cb(uint64_t, void (*)(uint64_t, void *), void *);
enum { READS_NO_REGISTERS = 0 };

int qemu_plugin_version = API_VERSION;

typedef struct block {
    uint64_t start, end, instructions, runs, jumps;
    struct block *older;
} block;

static block *newest, *running;

static void enter(unsigned core, void *data) {
    block *entered = data;
    (void)core;
    if (running) {
        running->jumps += entered->start != running->end;
    }
    running = entered->start == START || (running && entered->start != STOP) ? entered : NULL;
    if (running) {
        running->runs++;
    }
}

static void translate(uint64_t plugin, struct qemu_plugin_tb *code) {
    const size_t count = qemu_plugin_tb_n_insns(code);
    const struct qemu_plugin_insn *last = qemu_plugin_tb_get_insn(code, count - 1);
    block *added = malloc(sizeof *added);
    (void)plugin;
    if (!added) {
        abort();
    }
    *added = (block){
        .start = qemu_plugin_tb_vaddr(code),
        .end = qemu_plugin_insn_vaddr(last) + qemu_plugin_insn_size(last),
        .instructions = count,
        .older = newest,
    };
    newest = added;
    qemu_plugin_register_vcpu_tb_exec_cb(code, enter, READS_NO_REGISTERS, added);
}

static void report(uint64_t plugin, void *data) {
    FILE *file = fopen("blocks.txt", "w");
    (void)plugin, (void)data;
    if (!file) {
        abort();
    }
    for (const block *each = newest; each; each = each->older) {
        if (each->runs) {
            fprintf(file, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", each->start, each->instructions,
                    each->runs, each->jumps);
        }
    }
    fclose(file);
}

int qemu_plugin_install(uint64_t plugin, const void *information, int argument_count, char **arguments) {
    (void)information, (void)argument_count, (void)arguments;
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translate);
    qemu_plugin_register_atexit_cb(plugin, report, NULL);
    return 0;
}
