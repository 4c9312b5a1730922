/* One tick: run the guards, let the supervisor react, and run the laws of whichever controller flies. */

#define EASE_US 160000u
#define SLOWEST_CALL_US 10000u
#define FENCE_MARGIN_M 0.3f
#ifdef ALULA_DIRECT
#define FAILING (WILD | NOT_COPING | BIT(ALULA_FENCE))
#else
#define FAILING (WILD | NOT_COPING)
#endif

static void engage(alula_module *module) {
    alula_flight *flight = &module->flight;
    const alula_motion *seen = &module->past.seen;
    const float flying = (float)flight->airborne;
    for (unsigned i = 0; !module->following && i < ALULA_ROTORS; i++) module->motors[i] = ALULA_HOVER;
    alula_engage(FLOATS(*seen), &flying, flight->memory);
    alula_begin(FLOATS(*seen), module->motors, &flying, FLOATS(flight->trim));
    /* Armed in the air, it has only the origin's height to go by. */
    flight->took_off = !flight->airborne;
    flight->ground_m = flight->took_off ? seen->pos_w[2] : 0.0f;
}

static void ease_from(alula_flight *flight, const float *action) {
    copy(flight->eased_from, action, ALULA_COMMANDS);
    flight->ease_us = EASE_US;
}

/* The state as the policy is to see it. `spare` may be used to hold it. */
static const float *for_policy(const alula_module *module, alula_motion *spare) {
#ifdef ALULA_OWN_GOAL
    const float age_s = seconds(module->position_age_us);
    alula_re_age(FLOATS(module->past.seen), FLOATS(module->spell.anchor), &age_s, FLOATS(*spare));
    return FLOATS(*spare);
#else
    (void)spare;
    return FLOATS(module->past.seen);
#endif
}

/* On the first step of a phase. */
static void enter(alula_module *module) {
    alula_flight *flight = &module->flight;
    const alula_motion *seen = &module->past.seen;
    /* What a failing policy last asked for is not worth easing out of. */
    if (module->faults & FAILING) {
        flight->ease_us = 0u;
    } else if (flight->engaged) {
        ease_from(flight, flight->applied);
    }
    if (!flight->engaged) engage(module);
    flight->engaged = module->spell.entered = true;

    /* It goes back inside the fence, unless the estimate may no longer be in the fence's frame. */
    const bool returns =
        module->fenced && module->mode == ALULA_HOLD && !(BIT(module->reason) & (BLIND | BIT(ALULA_ESTIMATOR_RESET)));
    for (unsigned i = 0; !IN(STEERING) && i < 3u; i++) {
        float *anchor_m = &module->spell.anchor.pos_w[i];
        *anchor_m = seen->pos_w[i] + 0.4f * seen->vel_w[i]; /* about where it will stop */
        if (returns) {
            const float low_m = module->fence_low_w[i], high_m = module->fence_high_w[i];
            const float margin_m = within(0.5f * (high_m - low_m), 0.0f, FENCE_MARGIN_M);
            *anchor_m = within(*anchor_m, low_m + margin_m, high_m - margin_m);
        }
    }
    if (module->mode == ALULA_POLICY) {
        const float flying = (float)flight->airborne;
        alula_motion spare;
        alula_resume(flight->memory, for_policy(module, &spare), FLOATS(flight->trim), &flying);
        module->spell.since_policy_us = ALULA_POLICY_PERIOD_US - module->past.tick_us;
        module->spell.until_policy_us = (int32_t)module->past.tick_us;
    }
}

#if ALULA_POLICY_MEMORY
/* What a policy remembers of flying is false once another controller has. A new phase clears it with the rest of the
 * spell. So do the start and the end of a shadow, through which it runs on as it would in flight. */
static void mind_shadow(alula_module *module) {
    alula_spell *spell = &module->spell;
    if (module->following ? !spell->followed : spell->followed > 1u) forget(spell->policy_memory);
    spell->followed = module->following ? 1u + (spell->followed != 0u) : 0u;
}
#define POLICY_MEMORY (module->spell.policy_memory)
#else
#define POLICY_MEMORY 0
#endif

/* It runs on the tick nearest to when it is due, so its mean rate is right at any call rate. */
static bool policy_is_due(alula_module *module) {
    alula_spell *spell = &module->spell;
    const uint32_t tick_us = module->past.tick_us;
    spell->since_policy_us += tick_us;
    spell->until_policy_us -= (int32_t)tick_us;
    return spell->until_policy_us <= (int32_t)(tick_us / 2u);
}

/* Only the fallback needs the trim, so the policy's tick leaves it to the next. A faster policy may have every tick. */
static void watch(alula_module *module, bool policy_runs) {
    alula_flight *flight = &module->flight;
    const alula_history *past = &module->past;
    const uint32_t unwatched_us = flight->unwatched_us + past->tick_us;
    flight->unwatched_us = unwatched_us < MAX_TICK_US ? unwatched_us : MAX_TICK_US;
    if (policy_runs && ALULA_POLICY_PERIOD_US >= 2u * SLOWEST_CALL_US) return;
    const float flying = (float)flight->airborne, unwatched_s = seconds(flight->unwatched_us);
    alula_watch(FLOATS(flight->trim), FLOATS(past->seen), FLOATS(past->known), flight->memory, &flying, &unwatched_s);
    flight->unwatched_us = 0u;
}

static void run_policy(alula_module *module) {
    alula_spell *spell = &module->spell;
    const float period_s = seconds(spell->since_policy_us);
    float goal[sizeof spell->anchor / sizeof(float)];
    alula_approach(FLOATS(module->past.seen), FLOATS(spell->anchor), goal);
    alula_motion spare;
    alula_observe(module->flight.memory, for_policy(module, &spare), goal, &period_s, module->observation);
    alula_policy(module->observation, module->action, POLICY_MEMORY);
    UNROLLED for (unsigned i = 0; i < ALULA_ACTIONS; i++) {
        module->action[i] = within(module->action[i] + module->action_bias[i], ALULA_MIN_ACTION, ALULA_MAX_ACTION);
    }
    module->policy_runs++;
    spell->since_policy_us = 0u;
    spell->until_policy_us += ALULA_POLICY_PERIOD_US;
    if (spell->until_policy_us < 0) spell->until_policy_us = 0;
}

static void run_fallback(alula_module *module) {
    alula_spell *spell = &module->spell;
    const alula_motion *seen = &module->past.seen;
    const bool blind = (module->faults & BLIND) != 0u;
    if (module->mode == ALULA_RECOVER || blind) copy(spell->anchor.pos_w, seen->pos_w, 3u);
    const bool level = blind || !module->flight.airborne, turn = module->mode == ALULA_GUIDED && !level;
    const float aims[] = {(float)level, (float)IN(COMING_DOWN), (float)turn, within(spell->unload, 0.0f, 1.0f)};
    alula_steer(FLOATS(*seen), FLOATS(module->flight.trim), FLOATS(spell->anchor), aims, ASKED + RATES_AT);
}

#ifdef ALULA_DIRECT
static void actuate(alula_module *module, const float *tick_s) {
    alula_flight *flight = &module->flight;
    const float *omega_b = module->past.seen.omega_b;
    if (module->mode == ALULA_POLICY) {
        alula_actuate(flight->memory, flight->applied, omega_b, tick_s, module->motors);
    } else {
        alula_drive(flight->memory, APPLIED_RATES, omega_b, tick_s, module->motors, flight->applied);
        copy(module->action, flight->applied, ALULA_ACTIONS);
    }
}
#else
static void actuate(alula_module *module, const float *tick_s) {
    alula_actuate(module->flight.memory, module->flight.applied, module->past.seen.omega_b, tick_s, module->motors);
}
#endif

static void fly(alula_module *module, const alula_setpoint *setpoint) {
    alula_flight *flight = &module->flight;
    const alula_history *past = &module->past;
    const float tick_s = seconds(past->tick_us);
    if (!module->spell.entered) enter(module);
    flight->airborne |= past->seen.pos_w[2] > flight->ground_m + TAKE_OFF_M;
    if (module->following) {
        alula_take_up(flight->memory, FLOATS(past->seen), module->motors, flight->applied);
        ease_from(flight, flight->applied);
    }
#if ALULA_POLICY_MEMORY
    mind_shadow(module);
#endif
    const bool policy_runs = module->mode == ALULA_POLICY && policy_is_due(module);
    watch(module, policy_runs);

    if (IN(STEERING)) copy(FLOATS(module->spell.anchor), (const float *)setpoint, 4u);
#ifdef ALULA_FOLLOWS_PATH
    if (IN(STEERING)) copy(module->spell.anchor.around_w, FLOATS(setpoint->around_w), 3u * ALULA_PATH_SAMPLES);
#endif
    if (module->mode == ALULA_POLICY) {
        if (policy_runs) run_policy(module);
#ifdef ALULA_DIRECT
        copy(ASKED, module->action, ALULA_ACTIONS);
        alula_to_rates(module->action, past->seen.omega_b, ASKED + RATES_AT);
#endif
#ifdef ALULA_GATES
        count_gates(module);
#endif
    } else {
        run_fallback(module);
    }

    flight->ease_us = flight->ease_us > past->tick_us ? flight->ease_us - past->tick_us : 0u;
    const float share = (float)flight->ease_us * (1.0f / EASE_US);
    UNROLLED for (unsigned i = 0; i < ALULA_COMMANDS; i++) {
        flight->applied[i] = ASKED[i] + share * (flight->eased_from[i] - ASKED[i]);
    }
    actuate(module, &tick_s);
#ifdef ALULA_OWN_GOAL
    copy(module->goal_w, module->spell.anchor.pos_w, 3u);
#endif
}

void alula_follow(alula_module *module, const float *motors) {
    for (unsigned i = 0; i < ALULA_ROTORS; i++) module->motors[i] = within(motors[i], ALULA_IDLE, 1.0f);
    module->following = true;
}

void alula_step(alula_module *module, uint32_t time_us, const alula_state *state, const alula_setpoint *setpoint,
                float *motors) {
    if (!is_duplicate(&module->past, time_us)) {
        uint32_t events = sense(module, time_us, state);
#ifdef ALULA_OWN_GOAL
        events |= aim(module, setpoint);
        setpoint = &module->aimed;
        module->position_age_us = state->position_age_us;
#endif
#ifdef ALULA_DIRECT
        events |= guard_ahead(module);
#endif
        events = guard(module, events, state, setpoint);
        /* The usual tick need not search the table. */
        if (events & ~BIT(ALULA_STATE_BACK) || !IN(STEERING)) react(module, events);
        if (IN(FLYING)) fly(module, setpoint);
        module->following = false;
    }
    if (!IN(FLYING)) clear(module->motors, sizeof module->motors);
    UNROLLED for (unsigned i = 0; i < ALULA_ROTORS; i++) motors[i] = module->motors[i];
}

#undef copy /* a C++ file that includes this one has its own */
