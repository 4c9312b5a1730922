/* Linked beside a module when Python loads it. */
#include "alula_module.h"

void alula_policy_batch(const float *observations, float *actions, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        alula_policy(observations + i * ALULA_OBSERVATIONS, actions + i * ALULA_ACTIONS, 0);
    }
}

const uint32_t alula_observations = ALULA_OBSERVATIONS, alula_actions = ALULA_ACTIONS;

#ifdef ALULA_ROTORS
const uint32_t alula_rotors = ALULA_ROTORS, alula_module_bytes = sizeof(alula_module);
#endif
