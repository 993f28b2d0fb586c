/* A user's program, on the host. `tinyseg` takes whole images, and `road` takes a camera's rows. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "road.h"
#include "tinyseg.h"

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define ALIGNED __attribute__((aligned(TINYSEG_BLOCK_ALIGNMENT)))

static uint8_t first[TINYSEG_BLOCK_0_BYTES + 16] ALIGNED, second[TINYSEG_BLOCK_1_BYTES] ALIGNED;
static uint8_t road_workspace[ROAD_BLOCK_0_BYTES] ALIGNED;
static uint8_t image[TINYSEG_INPUT_BUFFER_BYTES], mask[TINYSEG_OUTPUT_BUFFER_BYTES];
static uint8_t row[ROAD_INPUT_BUFFER_BYTES], mask_row[ROAD_OUTPUT_BUFFER_BYTES];
static tinyseg_model model;
static road_model road;

static tinyseg_status init_with(void *start, size_t size, void *other) {
    const tinyseg_block blocks[TINYSEG_BLOCK_COUNT] = {{start, size}, {other, sizeof second}};
    return tinyseg_init(&model, blocks);
}

static void check_workspace(void) {
    CHECK(init_with(first, sizeof first, second) == TINYSEG_OK);
    CHECK(init_with(first, TINYSEG_BLOCK_0_BYTES - 1, second) == TINYSEG_BAD_WORKSPACE);
    CHECK(tinyseg_run(&model, image, mask) == TINYSEG_BAD_WORKSPACE);
    CHECK(tinyseg_self_test(&model, image, mask) == TINYSEG_BAD_WORKSPACE);
    CHECK(init_with(first + 8, TINYSEG_BLOCK_0_BYTES, second) == TINYSEG_BAD_WORKSPACE);
    CHECK(init_with(first, sizeof first, NULL) == TINYSEG_BAD_WORKSPACE);
    CHECK(init_with(first, sizeof first, first + 16) == TINYSEG_BAD_WORKSPACE);
    CHECK(init_with(first + 16, sizeof first, first) == TINYSEG_BAD_WORKSPACE);
    CHECK(tinyseg_init(&model, NULL) == TINYSEG_BAD_WORKSPACE);
    CHECK(init_with(first + 16, TINYSEG_BLOCK_0_BYTES, second) == TINYSEG_OK);

    const road_block too_small[] = {{road_workspace, 16}}, enough[] = {{road_workspace, sizeof road_workspace}};
    CHECK(road_init(&road, too_small) == ROAD_BAD_WORKSPACE);
    CHECK(road_rows_start(&road, NULL) == ROAD_BAD_WORKSPACE);
    CHECK(road_init(&road, enough) == ROAD_OK);
}

/* Every call that comes at the wrong time is refused, and the frame comes out all the same. */
static uint32_t frame_checksum(bool is_clumsy) {
    const road_details details = {0};
    uint32_t checksum = 0, pushed = 0;
    CHECK(road_rows_start(&road, NULL) == ROAD_OK);
    for (road_rows_event event; (event = road_rows_work(&road, mask_row)) != ROAD_ROWS_DONE;) {
        if (event == ROAD_ROWS_GAVE_ROW) checksum = road_checksum(checksum, mask_row, sizeof mask_row);
        if (event == ROAD_ROWS_WORKED && is_clumsy)
            CHECK(road_rows_detail(&road, mask_row, &details) == ROAD_OUT_OF_TURN);
        for (size_t x = 0; x < sizeof row; x++) row[x] = (uint8_t)(x * pushed);
        if (event == ROAD_ROWS_WANTS_ROW) CHECK(road_rows_push(&road, row) == ROAD_OK), pushed++;
        else if (is_clumsy) pushed += road_rows_push(&road, row) == ROAD_OK;
    }
    CHECK(pushed == ROAD_INPUT_ROWS && road_rows_push(&road, row) == ROAD_OUT_OF_TURN);
    return checksum;
}

static void check_rows(void) {
    CHECK(road_rows_work(&road, mask_row) == ROAD_ROWS_DONE && road_rows_push(&road, row) == ROAD_OUT_OF_TURN);
    const uint32_t checksum = frame_checksum(false);
    CHECK(road_rows_start(&road, NULL) == ROAD_OK && road_rows_push(&road, row) == ROAD_OK);
    CHECK(frame_checksum(true) == checksum);
}

static void check_facts(void) {
    CHECK(ROAD_CLASS_BACKGROUND == 0 && ROAD_CLASS_ZEBRA_CROSSING == 1 && ROAD_CLASS_COUNT_2 == 2 &&
          ROAD_CLASS_COUNT == 3);
    CHECK(TINYSEG_CLASS_FOREGROUND == 1 && !strcmp(TINYSEG_BLOCK_1_BANK, "BANK1"));
    CHECK(ROAD_TO_FRAME_X(0) == 6 && ROAD_TO_FRAME_X(ROAD_OUTPUT_WIDTH) == 6 + 50);
    CHECK(ROAD_TO_FRAME_Y(0) == 3 && ROAD_TO_FRAME_Y(ROAD_OUTPUT_HEIGHT) == 3 + 37);
    for (int x = 6; x < 6 + 50; x++)
        CHECK(ROAD_TO_FRAME_X(ROAD_FROM_FRAME_X(x)) <= x && x < ROAD_TO_FRAME_X(ROAD_FROM_FRAME_X(x) + 1));
    for (int y = 3; y < 3 + 37; y++)
        CHECK(ROAD_TO_FRAME_Y(ROAD_FROM_FRAME_Y(y)) <= y && y < ROAD_TO_FRAME_Y(ROAD_FROM_FRAME_Y(y) + 1));
    CHECK(TINYSEG_TO_FRAME_X(7) == 7 && TINYSEG_FROM_FRAME_Y(7) == 7);
}

int main(void) {
    check_workspace();
    check_rows();
    check_facts();
    printf("%s %d %d\n", ROAD_MODEL_SHA256, tinyseg_self_test(&model, image, mask),
           road_self_test(&road, row, mask_row));
    return 0;
}
