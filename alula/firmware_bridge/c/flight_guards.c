/* The guards on the setpoint and on how the flight goes. They say what has happened, as a set of reasons. */

#define TAKE_OFF_M 0.15f
#define STILL_M_S 0.4f
#define UPRIGHT 0.8f /* the cosine of 37 degrees */

ONE_COPY static bool fenced_out(const alula_module *module, const float *pos_w) {
    if (!module->fenced) return false;
    UNROLLED for (unsigned i = 0; i < 3u; i++) {
        if (pos_w[i] < module->fence_low_w[i] || pos_w[i] > module->fence_high_w[i]) return true;
    }
    return false;
}

static uint32_t guard_envelope(const alula_module *module) {
    const alula_motion *seen = &module->past.seen;
    const float least_up_z = IN(FLYING) ? ALULA_MIN_UP_Z : UPRIGHT;
    /* Looking ahead saves a metre of height when a policy rolls over. */
    return WHEN(up_z(seen) < least_up_z || up_z(seen) + 0.06f * up_z_per_s(seen) < least_up_z, ALULA_TILT) |
           WHEN(squared(seen->omega_b) > square(ALULA_MAX_RATE_RAD_S), ALULA_RATE) |
           WHEN(squared(seen->vel_w) > square(ALULA_MAX_SPEED_M_S), ALULA_SPEED) |
           WHEN(fenced_out(module, seen->pos_w), ALULA_FENCE);
}

/* In flight a short dip is no fault, and once low it stays low, since a battery recovers when its load drops. */
static uint32_t guard_battery(alula_module *module, const alula_state *state) {
    alula_history *past = &module->past;
    const bool low = state->battery_spent >= ALULA_MAX_BATTERY_SPENT;
    past->battery_low |= lasted(&past->battery_low_us, low, past->tick_us) > 1000000u;
    return WHEN(past->battery_low || (low && !IN(FLYING)), ALULA_BATTERY);
}

static uint32_t guard_setpoint(alula_module *module, const alula_setpoint *setpoint) {
    alula_history *past = &module->past;
    const bool finite = squared(setpoint->pos_w) < 1e12f && alula_abs(setpoint->heading_rad) < 1e4f;
    if (!finite || setpoint->age_us > ALULA_MAX_SETPOINT_AGE_US) return BIT(ALULA_SETPOINT_LOST);

    /* Only a setpoint that is new or rises asks for a take-off: an estimate that drifts down beneath it does not. */
    const bool rises = !past->had_setpoint || setpoint->pos_w[2] > past->setpoint_m;
    past->had_setpoint = true;
    past->setpoint_m = setpoint->pos_w[2];
    return WHEN(fenced_out(module, setpoint->pos_w), ALULA_SETPOINT_FENCED) |
           WHEN(!IN(FLYING) && rises && past->setpoint_m > past->seen.pos_w[2] + TAKE_OFF_M, ALULA_TAKE_OFF);
}

/* Whether a controller that has a sound setpoint is getting anywhere. */
static uint32_t guard_progress(alula_module *module, const float *goal_w) {
    alula_spell *spell = &module->spell;
    const alula_motion *seen = &module->past.seen;
    const uint32_t tick_us = module->past.tick_us;
    const float above_m = seen->pos_w[2] - goal_w[2], distance_m = alula_sqrt(squared_distance(seen->pos_w, goal_w));

    /* The nearest that it has been, with the setpoint's own moves forgiven. */
    spell->nearest_m += alula_sqrt(squared_distance(goal_w, spell->anchor.pos_w));
    if (!spell->measured || distance_m < spell->nearest_m) spell->nearest_m = distance_m;
    spell->measured = true;
    const bool strays = distance_m > spell->nearest_m + ALULA_MAX_STRAY_M;

    /* Below its goal and sinking, it could push upwards and does not. */
    const bool drops = above_m < -0.05f && CLIMB_M_S < -0.6f && up_z(seen) > UPRIGHT && ASKED_THRUST < 0.0f;

    const float ground_m = module->flight.ground_m;
    const bool blocked = above_m > 0.2f && above_m > 0.7f * distance_m;
    const bool grounded =
        module->flight.took_off && goal_w[2] < ground_m + 0.05f && alula_abs(seen->pos_w[2] - ground_m) < 0.03f;
    const bool rests = (blocked || grounded) && alula_abs(seen->vel_w[2]) < 0.25f;
    return WHEN(lasted(&spell->dropping_us, drops, tick_us) > 120000u || strays, ALULA_ASTRAY) |
           WHEN(lasted(&spell->resting_us, rests, tick_us) > 2000000u, ALULA_SET_DOWN);
}

/* It adds up the time for which any motor is at full, less four times that for which none is. */
static uint32_t guard_saturation(alula_module *module) {
    int32_t *saturated_us = &module->spell.saturated_us;
    const int32_t tick_us = (int32_t)module->past.tick_us;
    bool full = false;
    for (unsigned i = 0; i < ALULA_ROTORS; i++) full |= module->motors[i] > 0.999f;
    /* A turn takes whatever the motors have left, and is no fault for as long as the vehicle follows it. */
    const bool turns = ASKED_YAW_RATE * module->past.seen.omega_b[2] > 0.05f;
    *saturated_us += full && !turns ? tick_us : -4 * tick_us;
    if (*saturated_us < 0) *saturated_us = 0;
    return WHEN(*saturated_us > 2000000, ALULA_SATURATION);
}

/* A wrong answer here drops the vehicle, so it takes what cannot happen in free air: stopping dead from speed and
 * staying put for longer than a frozen position could pass for sound, or lying overturned. For a second after the
 * estimate was in doubt, so is the speed that it showed. */
static uint32_t guard_impact(alula_module *module, uint32_t events) {
    alula_flight *flight = &module->flight;
    const alula_history *past = &module->past;
    const float speed_m_s = alula_sqrt(squared(past->seen.vel_w)), tick_s = seconds(past->tick_us);
    const bool still = speed_m_s < STILL_M_S;
    const bool doubtful = events & (BLIND | BIT(ALULA_ESTIMATOR_RESET));
    flight->doubted |= doubtful;
    if (lasted(&flight->trusted_us, !doubtful, past->tick_us) > 1000000u) flight->doubted = false;
    if (!flight->still_us) {
        flight->struck = flight->speed_m_s > 2.5f;
        copy(flight->stop_w, past->seen.pos_w, 3u);
    }
    /* The speed that it really had: no wild sample can raise this much, and only a blow outruns it on the way down. */
    const float change_m_s = speed_m_s - flight->speed_m_s;
    flight->speed_m_s += flight->engaged ? within(change_m_s, -40.0f * tick_s, 15.0f * tick_s) : change_m_s;
    flight->struck &= !flight->doubted;
    const bool stays = still && squared_distance(past->seen.pos_w, flight->stop_w) < square(0.1f);
    const bool stopped = lasted(&flight->still_us, stays, past->tick_us) > ALULA_MAX_POSITION_AGE_US + MAX_TICK_US;
    const bool lies = past->known.attitude && up_z(&past->seen) < 0.25f && (still || !past->known.z);
    const bool overturned = lasted(&flight->overturned_us, lies, past->tick_us) > 1000000u;
    return WHEN((flight->struck && stopped) || overturned, ALULA_IMPACT);
}

/* Where it will not descend, thrust is taken away by degrees. In the air that starts it moving, and the count starts
 * again; only the ground keeps it still to the end. With no height to go by, the thrust goes when it must be down,
 * but the motors are never stopped on a guess. */
static uint32_t guard_landing(alula_module *module) {
    alula_spell *spell = &module->spell;
    const alula_history *past = &module->past;
    if (!spell->resting_us) spell->rest_m = past->seen.pos_w[2];
    const bool rests = past->known.z && alula_abs(past->seen.pos_w[2] - spell->rest_m) < 0.5f * ALULA_MAX_JUMP_M &&
                       alula_abs(past->seen.vel_w[2]) < 1.0f;
    const float resting_s = seconds(lasted(&spell->resting_us, rests, past->tick_us));
    if (!spell->blind_us) {
        const float height_m = alula_abs(past->seen.pos_w[2] - module->flight.ground_m);
        spell->descent_s = (module->flight.took_off ? 5.0f : 20.0f) + 1.5f * height_m / ALULA_LANDING_M_S;
    }
    const float blind_s = seconds(lasted(&spell->blind_us, !past->known.z, past->tick_us));
    spell->unload = past->known.z ? (resting_s - 0.4f) / 0.6f : (blind_s - spell->descent_s) / 8.0f;
    return WHEN(resting_s > 1.2f, ALULA_LANDED);
}

static uint32_t guard_hold(const alula_module *module) {
    const alula_motion *seen = &module->past.seen;
    return WHEN(squared(seen->vel_w) < square(STILL_M_S) && up_z(seen) > UPRIGHT, ALULA_CALM) |
           WHEN(module->flight.held_us > ALULA_MAX_HOLD_US, ALULA_HELD_TOO_LONG) |
           WHEN(!module->flight.airborne, ALULA_SET_DOWN);
}

/* Adds to `events` those of every guard that the phase calls for, and returns what the supervisor is to act on. */
static uint32_t guard(alula_module *module, uint32_t events, const alula_state *state, const alula_setpoint *setpoint) {
    events |= guard_envelope(module) | guard_battery(module, state) | guard_setpoint(module, setpoint);
    if (IN(FLYING)) events |= guard_impact(module, events);
    if (IN(STEERING | HOLDING)) events |= guard_saturation(module);
    if (IN(STEERING) && !(events & NO_SETPOINT)) events |= guard_progress(module, setpoint->pos_w);
    if (module->mode == ALULA_HOLD) events |= guard_progress(module, module->spell.anchor.pos_w);
    lasted(&module->flight.held_us, IN(HOLDING | BIT(ALULA_DESCEND)), module->past.tick_us);
    if (IN(HOLDING)) events |= guard_hold(module);
    if (IN(COMING_DOWN)) events |= guard_landing(module);
    module->faults = events & FAULTS;
    /* On the ground, a fault matters only once a take-off is asked for. */
    return IN(FLYING) || events & BIT(ALULA_TAKE_OFF) ? events : 0u;
}
