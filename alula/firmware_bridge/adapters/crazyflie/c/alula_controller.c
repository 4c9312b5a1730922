/* An Alula module as the out-of-tree controller of the Crazyflie firmware, 2025.12 or later. */
#include <math.h>
#include <string.h>

#include "alula_crazyflie.h"
#include "app.h"
#include "autoconf.h"
#include "controller.h"
#include "controller_pid.h"
#include "crtp_commander_high_level.h"
#include "estimator.h"
#include "param.h"
#include "planner.h"
#include "platform_defaults.h"
#include "pm.h"
#include "supervisor.h"
#include "usec_time.h"

#ifndef CONFIG_ENABLE_THRUST_BAT_COMPENSATED
#error "Alula commands forces, which the firmware delivers only with CONFIG_ENABLE_THRUST_BAT_COMPENSATED."
#endif

/* From a fraction of the vehicle file's full thrust to one of the firmware's. */
#define TO_FORCE (ALULA_FULL_THRUST_N / THRUST_MAX)
_Static_assert(TO_FORCE > 0.75f && TO_FORCE < 1.25f,
               "The module was trained for another Crazyflie: its full thrust is over 25% from THRUST_MAX.");

/* Below THRUST_MIN the firmware stops the motor. The margin covers its rounding to 16 bits. */
#define LEAST_FORCE (THRUST_MIN / THRUST_MAX + 0.001f)

/* The firmware says that it is flying as soon as a motor turns, so height decides. */
#define AIRBORNE_M 0.2f
#define LANDING_M_S 0.5f

/* The module runs at the rate that it was trained at, and the stabiliser's other steps repeat its commands. */
#define STEPS_PER_TICK (ALULA_TICK_US < 1000 ? 1 : ALULA_TICK_US > 10000 ? 10 : ALULA_TICK_US / 1000)
#define STEPS_PER_RECORD (STEPS_PER_TICK * (ALULA_POLICY_PERIOD_US / ALULA_TICK_US))

static alula_adapter adapter;
static alula_state estimate;
static float forces[ALULA_ROTORS];
static bool policy_flies;
static float ground_m;

/* The parameter task writes these. It cannot interrupt the stabiliser, whose priority is higher. */
static uint8_t role, goal_go;
static float goal_w[3], goal_yaw_deg;
static uint16_t lease_ms;

static const uint8_t mode_id = ControllerTypeOot;
static const float thrust_max_n = THRUST_MAX;
static uint32_t hash[8];

void appMain(void) {} /* the firmware parks the task when this returns */

/* Also runs whenever `stabilizer.controller` is switched back to this controller. */
void controllerOutOfTreeInit(void) {
    alula_stock_init();
    alula_adapter_ask(&adapter, ALULA_STOCK);
    role = ALULA_STOCK;
    policy_flies = false;
    for (unsigned i = 0; i < 64; i++) {
        const char digit = ALULA_CODE_HASH[i];
        hash[i / 8] = hash[i / 8] << 4 | (uint32_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
}

bool controllerOutOfTreeTest(void) { return controllerPidTest(); }

/* A full-state setpoint, which is how a client streams a path. Only a tracking policy can keep up with one. */
static bool is_full_state(const setpoint_t *pilot) {
#ifdef ALULA_FOLLOWS_PATH
    return pilot->mode.quat == modeAbs;
#else
    (void)pilot;
    return false;
#endif
}

/* Not so for the sticks, a stop, a landing, or the firmware's "level out" when setpoints have ceased. */
static bool leaves_it_to_us(const setpoint_t *pilot) {
    return pilot->mode.x == modeAbs && pilot->mode.y == modeAbs && pilot->mode.z == modeAbs &&
           (pilot->mode.yaw == modeAbs || is_full_state(pilot)) &&
           crtpCommanderHighLevelGetPlannerState() != TRAJECTORY_STATE_LANDING;
}

static void read_estimate(const sensorData_t *sensors, const state_t *state) {
    const StateEstimatorType estimator = stateEstimatorGetType();
    const bool only_height = estimator == StateEstimatorTypeComplementary; /* it leaves x and y at zero */
    const quaternion_t *quat = &state->attitudeQuaternion;
    estimate = (alula_state){
        .pos_w = {only_height ? NAN : state->position.x, only_height ? NAN : state->position.y, state->position.z},
        .vel_w = {state->velocity.x, state->velocity.y, state->velocity.z},
        .quat_wxyz = {quat->w, quat->x, quat->y, quat->z},
        .omega_b = {sensors->gyro.x * RAD_PER_DEG, sensors->gyro.y * RAD_PER_DEG, sensors->gyro.z * RAD_PER_DEG},
        .position_age_us = ALULA_POSITION_AGE_US, /* its estimators do not make up for their source's delay */
        .resets = estimator,
        .battery_spent = pmIsBatteryLow() ? 1.0f : 0.0f,
    };
}

/* The firmware would clip each motor alone. Lowering them all alike gives up thrust and keeps the torque. */
static void set_forces(const float *motors) {
    float excess = 0.0f;
    for (unsigned i = 0; i < ALULA_ROTORS; i++) excess = fmaxf(excess, motors[i] * TO_FORCE - 1.0f);
    for (unsigned i = 0; i < ALULA_ROTORS; i++) forces[i] = fmaxf(motors[i] * TO_FORCE - excess, LEAST_FORCE);
}

static void tick(const setpoint_t *pilot, const sensorData_t *sensors, const state_t *state, uint32_t time_us) {
    if (!supervisorIsFlying()) ground_m = state->position.z;
    /* A height that is NaN counts as airborne, so that the module names the fault. */
    const bool airborne = supervisorIsFlying() && !(state->position.z < ground_m + AIRBORNE_M);
    if (airborne && !leaves_it_to_us(pilot)) alula_adapter_override(&adapter);

    float stock_motors[ALULA_ROTORS], motors[ALULA_ROTORS];
    read_estimate(sensors, state);
    alula_stock_motors(stock_motors);
    policy_flies = alula_adapter_step(&adapter, time_us, &estimate, airborne, stock_motors, motors);
    if (policy_flies) set_forces(motors);

    if (goal_go) alula_adapter_goal(&adapter, time_us, goal_w, goal_yaw_deg * RAD_PER_DEG, false);
    goal_go = 0;
}

/* Returns whether the pilot asks for something new, and makes a new position the goal. A shadow has no other goal,
 * since that is where the vehicle is going. */
static bool follow_pilot(const setpoint_t *pilot, uint32_t time_us) {
    static struct {
        float pos_w[3], heading_rad, vel_w[3], accel_w[3];
    } now, last; /* the stabiliser's stack is small */
    static uint32_t moved_us;
    const quaternion_t *quat = &pilot->attitudeQuaternion;
    now = (__typeof__(now)){
        {pilot->position.x, pilot->position.y, pilot->position.z},
        is_full_state(pilot) ? alula_adapter_heading_rad((const float[]){quat->w, quat->x, quat->y, quat->z})
                             : pilot->attitude.yaw * RAD_PER_DEG,
        {pilot->velocity.x, pilot->velocity.y, pilot->velocity.z},
        {pilot->acceleration.x, pilot->acceleration.y, pilot->acceleration.z},
    };
    const bool moved = memcmp(&now, &last, sizeof now) != 0;
    last = now;
    if (moved) moved_us = time_us;
    if ((moved || adapter.role == ALULA_SHADOW) && leaves_it_to_us(pilot)) {
        alula_adapter_goal(&adapter, moved_us, now.pos_w, now.heading_rad, false);
        alula_adapter_motion(&adapter, now.vel_w, now.accel_w);
    }
    return moved;
}

/* The high-level commander needs no link, so without this it would hover until the battery is empty. */
static void count_lease(const state_t *state) {
    if (!lease_ms || --lease_ms || crtpCommanderHighLevelGetPlannerState() != TRAJECTORY_STATE_FLYING) return;
    crtpCommanderHighLevelLand(ground_m, 2.0f + fmaxf(state->position.z - ground_m, 0.0f) / LANDING_M_S);
}

void controllerOutOfTree(control_t *control, const setpoint_t *pilot, const sensorData_t *sensors,
                         const state_t *state, const stabilizerStep_t step) {
    count_lease(state);
    const uint32_t time_us = (uint32_t)usecTimestamp();
    const bool moved = follow_pilot(pilot, time_us), due = step % STEPS_PER_TICK == 0;

    alula_adapter_ask(&adapter, role);
    if (policy_flies && !leaves_it_to_us(pilot)) alula_adapter_override(&adapter);
#ifdef ALULA_GATES
    if (policy_flies && moved) alula_adapter_override(&adapter); /* a racing policy would not go there */
#endif
    if (due) tick(pilot, sensors, state, time_us);
    policy_flies = policy_flies && adapter.role == ALULA_ENGAGED;
    role = (uint8_t)adapter.role; /* so after a hand-back, only a new write engages */

    if (policy_flies) {
        alula_stock_pause();
        control->controlMode = controlModeForce;
        memcpy(control->normalizedForces, forces, sizeof forces);
    } else {
        *control = *alula_stock_step(pilot, moved, sensors, state, step);
    }

    /* Last, since the SD card's logger may wait for a lock, and the parameter task may then run. */
    if (adapter.running && !adapter.tripped ? due && adapter.renewed : step % STEPS_PER_RECORD == 0) {
        alula_log(&adapter, &estimate);
    }
}

PARAM_GROUP_START(alula)
PARAM_ADD(PARAM_UINT8, role, &role)
PARAM_ADD(PARAM_FLOAT, goalX, &goal_w[0])
PARAM_ADD(PARAM_FLOAT, goalY, &goal_w[1])
PARAM_ADD(PARAM_FLOAT, goalZ, &goal_w[2])
PARAM_ADD(PARAM_FLOAT, goalYawDeg, &goal_yaw_deg)
PARAM_ADD(PARAM_UINT8, goalGo, &goal_go)
PARAM_ADD(PARAM_FLOAT, fenceSide, &adapter.fence_side_m)
PARAM_ADD(PARAM_FLOAT, fenceHeight, &adapter.fence_height_m)
PARAM_ADD(PARAM_UINT16, leaseMs, &lease_ms)
PARAM_ADD(PARAM_FLOAT | PARAM_RONLY, thrustMax, &thrust_max_n)
PARAM_ADD(PARAM_UINT8 | PARAM_RONLY, modeId, &mode_id)
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, hash0, &hash[0])
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, hash1, &hash[1])
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, hash2, &hash[2])
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, hash3, &hash[3])
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, hash4, &hash[4])
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, hash5, &hash[5])
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, hash6, &hash[6])
PARAM_ADD(PARAM_UINT32 | PARAM_RONLY, hash7, &hash[7])
PARAM_GROUP_STOP(alula)
