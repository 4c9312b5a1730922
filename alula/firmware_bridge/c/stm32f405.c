/* Start-up and UART of an STM32F405 on its 16 MHz internal clock: USART1 on PA9 and PA10, at 1 Mbaud. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
/* Through the bit-band alias. The emulator keeps that in plain memory, so polling a flag there costs it nothing. */
#define PERIPHERAL_BIT(address, bit) REGISTER(0x42000000 + ((address) - 0x40000000) * 32 + (bit) * 4)
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB2ENR REGISTER(0x40023844)
#define GPIOA_MODER REGISTER(0x40020000)
#define GPIOA_AFRH REGISTER(0x40020024)
#define USART1_RXNE PERIPHERAL_BIT(0x40011000, 5)
#define USART1_TXE PERIPHERAL_BIT(0x40011000, 7)
#define USART1_DR REGISTER(0x40011004)
#define USART1_BRR REGISTER(0x40011008)
#define USART1_CR1 REGISTER(0x4001100C)
#define NVIC_ISER1 REGISTER(0xE000E104)
#define NVIC_ICPR1 REGISTER(0xE000E284)
#define CPACR REGISTER(0xE000ED88)

enum { CR1_RE = 1 << 2, CR1_TE = 1 << 3, CR1_RXNEIE = 1 << 5, CR1_UE = 1 << 13 };
enum { USART1_IRQ_BIT = 1 << (37 - 32) };

uint8_t board_read(void) {
    while (!USART1_RXNE) {
        /* Interrupts are masked, so a pending one only wakes the core. Look again after clearing it. */
        NVIC_ICPR1 = USART1_IRQ_BIT;
        if (!USART1_RXNE) __asm volatile("wfi");
    }
    return (uint8_t)USART1_DR;
}

void board_write(const uint8_t *bytes, unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        while (!USART1_TXE) {
        }
        USART1_DR = bytes[i];
    }
}

extern uint32_t data_start[], data_end[], data_load[], bss_start[], bss_end[], stack_top[];

void reset(void) {
    __asm volatile("cpsid i");
    CPACR |= 0xFu << 20; /* the FPU */
    __asm volatile("dsb; isb" ::: "memory");
    for (volatile uint32_t *to = data_start, *from = data_load; to < data_end;) *to++ = *from++;
    for (volatile uint32_t *to = bss_start; to < bss_end;) *to++ = 0;

    RCC_AHB1ENR |= 1u << 0; /* GPIOA */
    RCC_APB2ENR |= 1u << 4; /* USART1 */
    (void)RCC_APB2ENR;      /* a peripheral answers only some cycles after its clock starts */
    GPIOA_AFRH |= 0x77u << 4;
    GPIOA_MODER |= 0xAu << 18;
    USART1_BRR = 16;
    USART1_CR1 = CR1_UE | CR1_TE | CR1_RE | CR1_RXNEIE;
    NVIC_ISER1 = USART1_IRQ_BIT;
    bench_main();
}

static void halt(void) {
    for (;;) __asm volatile("wfi");
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, halt, halt};
