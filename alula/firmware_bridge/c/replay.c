/* Linked with a module's object, to repeat on its target what the host build did. */
#include "alula_module.h"

#ifndef ALULA_POLICY_MEMORY /* before format 3 */
#define ALULA_POLICY_MEMORY 0
#endif

enum { AGREES = 64, NETWORK_DIFFERS, TICK_DIFFERS }; /* as exit codes, these cannot come from a crash or from QEMU */

typedef struct {
    float observation[ALULA_OBSERVATIONS], action[ALULA_ACTIONS];
} vector;

__asm__(".section .rodata\n.balign 4\n"
        "vectors: .incbin \"vectors.bin\"\n"
        "ticks: .incbin \"ticks.bin\"\n.text");
extern const vector vectors[] __attribute__((visibility("hidden")));

static int same(const void *one, const void *other, unsigned bytes) {
    int differs = 0;
    for (unsigned i = 0; i < bytes; i++) differs |= ((const char *)one)[i] ^ ((const char *)other)[i];
    return !differs;
}

#if TICKS
typedef struct {
    alula_module before;
    uint32_t time_us;
    alula_state state;
    alula_setpoint setpoint;
    alula_module after;
} tick;
extern const tick ticks[] __attribute__((visibility("hidden")));

static int tick_agrees(const tick *given) {
    alula_module module;
    float motors[ALULA_ROTORS];
    for (unsigned i = 0; i < sizeof module; i++) ((volatile char *)&module)[i] = ((const char *)&given->before)[i];
    alula_step(&module, given->time_us, &given->state, &given->setpoint, motors);
    return same(&module, &given->after, sizeof module) && same(motors, given->after.motors, sizeof motors);
}
#endif

__attribute__((noinline)) int replay(void) {
    float action[ALULA_ACTIONS], memory[ALULA_POLICY_MEMORY + 1];
    for (unsigned i = 0; i <= ALULA_POLICY_MEMORY; i++) ((volatile float *)memory)[i] = 0.0f;
    for (unsigned i = 0; i < VECTORS; i++) {
        alula_policy(vectors[i].observation, action, memory);
        if (!same(action, vectors[i].action, sizeof action)) return NETWORK_DIFFERS;
    }
#if TICKS
    for (unsigned i = 0; i < TICKS; i++) {
        if (!tick_agrees(ticks + i)) return TICK_DIFFERS;
    }
#endif
    return AGREES;
}

/* Under QEMU, it runs from here and exits with what `replay` returns. */
#if defined(__thumb__)
void _start(void) {
    *(volatile uint32_t *)0xE000ED88u |= 0xFu << 20; /* turns the FPU on */
    __asm__ volatile("dsb\nisb" ::: "memory");
    const uint32_t report[] = {0x20026u, (uint32_t)replay()}; /* semihosting: the application has exited */
    __asm__ volatile("mov r1, %0\nmovs r0, #0x20\nbkpt 0xAB" ::"r"(report) : "r0", "r1", "memory");
}
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*reset)(void);
} boot = {STACK_TOP, _start};
#elif defined(__aarch64__)
__asm__(".globl _start\n_start: bl replay\nmov x8, #93\nsvc #0");
#else
__asm__(".globl _start\n_start: call replay\nmov %eax, %edi\nmov $60, %eax\nsyscall");
#endif
