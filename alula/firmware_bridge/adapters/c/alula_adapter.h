/* What every autopilot adapter does: it decides whether the stock controller or the module flies.
 * Frames and units are the module's. Motor commands are fractions of the vehicle file's full thrust, in the order of
 * the autopilot's outputs. Make every call from one task. */
#ifndef ALULA_ADAPTER_H
#define ALULA_ADAPTER_H

#include "alula_module.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The default fence, measured from where the module took over. For a race it also holds the track, with a margin. */
#define ALULA_FENCE_SIDE_M 3.0f
#define ALULA_FENCE_HEIGHT_M 2.0f
#define ALULA_FENCE_TRACK_M 0.5f

enum { /* roles */
    ALULA_STOCK,  /* the module does not run */
    ALULA_SHADOW, /* it runs while the vehicle is in the air, and the stock controller flies */
    ALULA_ENGAGED /* the policy flies */
};

enum { /* causes: what led to the present role */
    ALULA_BOOTED,
    ALULA_ASKED,
    ALULA_GROUNDED,   /* the vehicle was not in the air */
    ALULA_OVERRIDDEN, /* the pilot or the autopilot took over */
    ALULA_FAULTED     /* `reason` names the fault */
};

/* All zeros is the stock controller flying. */
typedef struct {
    /* May be set, and apply from the next entry. Anything not above zero means the default. */
    float fence_side_m, fence_height_m;
    /* Set where the stock controller takes time to come back. A fault then sets `cause` but keeps the role, and the
     * module's own fallback flies until alula_adapter_override. */
    uint32_t bridging;

    /* To be read, as are the public fields of `module`. */
    uint32_t role, cause;
    uint32_t reason;  /* the supervisor's last fault since a role was asked for, or ALULA_NONE */
    uint32_t trips;   /* how many faults there have been since boot, in either role */
    uint32_t running; /* whether the last step ran the module */
    uint32_t renewed; /* whether it renewed the observation and the action: the time to log */
    uint32_t tripped; /* whether a fault has stopped the policy, in a shadow or a bridge */
    uint32_t streamed; /* whether the goal has to be renewed; may also be set */
    alula_setpoint goal;
    alula_module module;

    /* Private. */
    uint32_t tripped_us, goal_us, flown_us;
    float flown[ALULA_ROTORS];
} alula_adapter;

/* Call once for each request of the user's, never on every tick: after a fault, this is what lets the policy back in.
 * ALULA_ENGAGED is granted or refused by the next step, and never later. */
void alula_adapter_ask(alula_adapter *adapter, uint32_t role);

/* Hands back at once, if the policy flies or is about to. Shadow mode goes on. */
void alula_adapter_override(alula_adapter *adapter);

/* Replaces the goal, which on every entry is the vehicle's own position and heading. A NaN heading keeps the present
 * one. A `streamed` goal is a fault unless it is renewed within 0.5 s; any other is held. */
void alula_adapter_goal(alula_adapter *adapter, uint32_t time_us, const float *pos_w, float heading_rad, int streamed);

/* Says how that goal moves, which only a tracking module heeds. NaN is taken as zero. To such a module, a goal that
 * moves is a streamed one. */
void alula_adapter_motion(alula_adapter *adapter, const float *vel_w, const float *accel_w);

/* Where the module steers to, for a log: the goal as it is by now, or in a race the policy's own. */
const float *alula_adapter_target_w(const alula_adapter *adapter);

float alula_adapter_heading_rad(const float *quat_wxyz);

/* Call at 100 Hz to 1 kHz in every role. `stock_motors` are the stock controller's latest commands.
 * Returns 1 if `motors` are to be flown. Otherwise they are not written, and the stock controller must fly this tick.
 * An entry also runs the module's self-test. */
int alula_adapter_step(alula_adapter *adapter, uint32_t time_us, const alula_state *state, int airborne,
                       const float *stock_motors, float *motors);

#ifdef __cplusplus
}
#endif

#endif
