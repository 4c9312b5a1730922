/* Linked beside a module when Python loads it. */
#include <stddef.h>

#include "alula_module.h"

#ifndef ALULA_POLICY_MEMORY /* before format 3 */
#define ALULA_POLICY_MEMORY 0
#endif

void alula_policy_batch(const float *observations, float *actions, float *memories, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        alula_policy(observations + i * ALULA_OBSERVATIONS, actions + i * ALULA_ACTIONS, memories + i * ALULA_POLICY_MEMORY);
    }
}

const uint32_t alula_observations = ALULA_OBSERVATIONS, alula_actions = ALULA_ACTIONS;
const uint32_t alula_policy_memory = ALULA_POLICY_MEMORY;

#ifdef ALULA_COMMANDS /* they end in thrust and body rates */
const uint32_t alula_rates_at = offsetof(alula_module, flight.applied[ALULA_COMMANDS - 4]);
#endif

#ifdef ALULA_LAYOUT_ID
const uint32_t alula_layout_id = ALULA_LAYOUT_ID;
#endif

#ifdef ALULA_ROTORS
const uint32_t alula_rotors = ALULA_ROTORS, alula_module_bytes = sizeof(alula_module);

void alula_host_arm(alula_module *module, int flying) { alula_arm(module, flying); }

void alula_step_batch(alula_module *modules, uint32_t time_us, const alula_state *states,
                      const alula_setpoint *setpoints, float *motors, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        alula_step(modules + i, time_us, states + i, setpoints + i, motors + i * ALULA_ROTORS);
    }
}
#endif
