/* What the bench firmware needs from a board. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

/* Sleeps until a byte arrives. */
uint8_t board_read(void);
void board_write(const uint8_t *bytes, unsigned count);

/* The board calls this once memory, the FPU and the UART are ready. */
void bench_main(void);

#endif
