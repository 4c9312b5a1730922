/* The supervisor: which phase follows which, and why. */

#define ANY 0xFFFFu
#define ARMED (BIT(ALULA_READY) | FLYING)
#define RESUMABLE (STEERING | HOLDING | BIT(ALULA_LAND))
#define WILD (BIT(ALULA_TILT) | BIT(ALULA_RATE) | BIT(ALULA_SPEED))
#define UPSET (WILD | BIT(ALULA_ESTIMATOR_RESET) | BIT(ALULA_TIME_JUMP))
#define UNFIT (BLIND | UPSET | BIT(ALULA_FENCE) | BIT(ALULA_BATTERY))
#define NOT_COPING (BIT(ALULA_SATURATION) | BIT(ALULA_ASTRAY))
#define NO_TAKE_OFF (UNFIT | BIT(ALULA_SETPOINT_FENCED) | BIT(ALULA_LAND_NOW))
#define MUST_LAND (BIT(ALULA_LAND_NOW) | BIT(ALULA_BATTERY) | BIT(ALULA_SET_DOWN) | BIT(ALULA_HELD_TOO_LONG))
#define MUST_STOP (UPSET | BIT(ALULA_FENCE) | NO_SETPOINT | NOT_COPING | GOAL_FAULTS)
#define CHOSEN 0xFFu /* POLICY or GUIDED, whichever was last asked for */

/* The first row that fits is taken, and one at most on each step or request. A take-off that is refused disarms, or it
 * would start by itself when the cause went away. */
static const struct {
    uint32_t on, unless;
    uint16_t from, to;
} TRANSITIONS[] = {
    /* on any of               unless  from any of                  to */
    {BIT(ALULA_KILL),          0,      ANY,                         ALULA_LATCHED},
    {BIT(ALULA_IMPACT),        0,      FLYING,                      ALULA_LATCHED},
    {BIT(ALULA_UNLATCH),       0,      BIT(ALULA_LATCHED),          ALULA_DISARMED},
    {BIT(ALULA_DISARM),        0,      ARMED,                       ALULA_DISARMED},
    {BIT(ALULA_SELF_TEST),     0,      BIT(ALULA_DISARMED),         ALULA_DISARMED},
    {BIT(ALULA_ARM),           0,      BIT(ALULA_DISARMED),         ALULA_READY},
    {BIT(ALULA_ARM_FLYING),    0,      BIT(ALULA_DISARMED),         CHOSEN},
    {NO_TAKE_OFF,              0,      BIT(ALULA_READY),            ALULA_DISARMED},
    {BIT(ALULA_TAKE_OFF),      0,      BIT(ALULA_READY),            CHOSEN},
    {BIT(ALULA_LANDED),        0,      COMING_DOWN,                 ALULA_DISARMED},
    {MUST_LAND,                0,      FLYING,                      ALULA_LAND},
    {BLIND,                    0,      STEERING | HOLDING,          ALULA_DESCEND},
    {BIT(ALULA_STATE_BACK),    0,      BIT(ALULA_DESCEND),          ALULA_RECOVER},
    {BIT(ALULA_SATURATION),    0,      BIT(ALULA_GUIDED) | HOLDING, ALULA_LAND},
    {MUST_STOP,                0,      STEERING,                    ALULA_RECOVER},
    {UPSET,                    0,      BIT(ALULA_HOLD),             ALULA_RECOVER},
    {BIT(ALULA_CALM),          UPSET,  BIT(ALULA_RECOVER),          ALULA_HOLD},
    {BIT(ALULA_USE_POLICY),    UNFIT,  RESUMABLE,                   ALULA_POLICY},
    {BIT(ALULA_USE_FALLBACK),  UNFIT,  RESUMABLE,                   ALULA_GUIDED},
};

/* Returns whether a row fitted. */
static bool react(alula_module *module, uint32_t events) {
    for (unsigned row = 0; row < sizeof TRANSITIONS / sizeof *TRANSITIONS; row++) {
        const uint32_t causes = events & TRANSITIONS[row].on;
        if (!causes || !IN(TRANSITIONS[row].from) || (module->faults & TRANSITIONS[row].unless)) continue;

        uint32_t reason = ALULA_NONE, to = TRANSITIONS[row].to;
        while (!(causes & BIT(reason))) reason++;
        if (to == CHOSEN) to = module->use_fallback ? ALULA_GUIDED : ALULA_POLICY;
        const bool asked = reason <= ALULA_ARM_FLYING;
        if (asked || ALULA_IS_FAULT(reason) || !ALULA_IS_FAULT(module->reason)) module->reason = reason;
        if (to != module->mode) clear(&module->spell, sizeof module->spell);
        module->mode = to;
        on_phase(module);
        return true;
    }
    return false;
}

int alula_self_test_for(uint32_t layout_id) {
    bool passed = layout_id == ALULA_LAYOUT_ID;
    float memory[ALULA_POLICY_MEMORY ? ALULA_POLICY_MEMORY : 1]; /* the vectors are one sequence */
    forget(memory);
    for (unsigned vector = 0; vector < ALULA_TEST_VECTORS; vector++) {
        /* Each observation serves twice, the second time negated, so that nearly every neuron takes part. */
        float observation[ALULA_OBSERVATIONS], action[ALULA_ACTIONS];
        const float sign = vector % 2u ? -1.0f : 1.0f;
        for (unsigned i = 0; i < ALULA_OBSERVATIONS; i++) observation[i] = sign * TEST_OBSERVATIONS[vector / 2u][i];
        alula_policy(observation, action, memory);
        for (unsigned i = 0; i < ALULA_ACTIONS; i++) passed &= action[i] == TEST_ACTIONS[vector][i];
    }
    return passed;
}

int alula_arm_for(alula_module *module, int flying, uint32_t layout_id) {
    if (module->mode != ALULA_DISARMED) return IN(ARMED);
    if (!alula_self_test_for(layout_id)) {
        react(module, BIT(ALULA_SELF_TEST));
        return false;
    }
    module->faults = 0u;
    clear(&module->past, sizeof module->past);
    clear(&module->flight, sizeof module->flight);
    module->flight.airborne = flying != 0;
    return react(module, BIT(flying ? ALULA_ARM_FLYING : ALULA_ARM));
}

void alula_disarm(alula_module *module) { react(module, BIT(ALULA_DISARM)); }

int alula_request(alula_module *module, uint32_t request) {
    if (request > ALULA_UNLATCH) return false;
    const bool choice = request == ALULA_USE_POLICY || request == ALULA_USE_FALLBACK;
    const bool granted = react(module, vetted(module, BIT(request))) || (choice && !IN(FLYING));
    if (granted && choice) module->use_fallback = request == ALULA_USE_FALLBACK;
    return granted;
}

int alula_set_fence(alula_module *module, const float *low_w, const float *high_w) {
    const bool fenced = low_w && high_w;
    if (fenced) {
        if (!(low_w[0] < high_w[0] && low_w[1] < high_w[1] && low_w[2] < high_w[2])) return false;
        copy(module->fence_low_w, low_w, 3u);
        copy(module->fence_high_w, high_w, 3u);
    }
    module->fenced = fenced;
    return true;
}
