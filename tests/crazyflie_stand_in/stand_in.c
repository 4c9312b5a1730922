/* Our own small model of the firmware around an out-of-tree controller. It keeps the habits that an adapter can trip
 * over: a stock controller that integrates, differentiates and writes only on every other step; a motor that stops
 * below THRUST_MIN; no filter for NaN; and "flying" meaning only that a motor has turned lately. */
#include "stand_in.h"

#include <math.h>

/* The test writes these. */
sensorData_t sensors;
state_t state;
setpoint_t setpoint;
uint64_t clock_us;
int planner_state, estimator = StateEstimatorTypeKalman, battery_low;
void (*on_event)(const void *name);

control_t control;
float landing[2]; /* the height and the duration that were asked for on board */
static uint32_t step, steps_flying;

int crtpCommanderHighLevelGetPlannerState(void) { return planner_state; }
int crtpCommanderHighLevelLand(float height_m, float duration_s) {
    landing[0] = height_m, landing[1] = duration_s, planner_state = TRAJECTORY_STATE_LANDING;
    return 0;
}
StateEstimatorType stateEstimatorGetType(void) { return estimator; }
bool supervisorIsFlying(void) { return steps_flying > 0; }
bool pmIsBatteryLow(void) { return battery_low; }
uint64_t usecTimestamp(void) { return clock_us; }
void eventTrigger(const void *event) { on_event(event); }

static float within(float value, float limit) { return fmaxf(-limit, fminf(limit, value)); }

static float thrust_trim;
static triple last_gyro;

void controllerPidInit(void) { thrust_trim = 0; }
bool controllerPidTest(void) { return true; }

void controllerPid(control_t *out, const setpoint_t *want, const sensorData_t *imu, const state_t *is, uint32_t n) {
    out->controlMode = controlModeLegacy;
    if (n % 2) return;

    const float slow_z = within(2 * (want->position.z - is->position.z), 1) - is->velocity.z;
    thrust_trim += 30 * slow_z;
    out->thrust = want->mode.z == modeAbs ? fmaxf(33000 + thrust_trim + 25000 * slow_z, 20000) : want->thrust;
    if (out->thrust == 0) {
        thrust_trim = out->roll = out->pitch = out->yaw = 0;
        return;
    }

    const float c = cosf(is->attitude.yaw * 0.01745329f), s = sinf(is->attitude.yaw * 0.01745329f);
    const float slow_x = within(2 * (want->position.x - is->position.x), 1) - is->velocity.x;
    const float slow_y = within(2 * (want->position.y - is->position.y), 1) - is->velocity.y;
    const float gain = want->mode.x == modeAbs ? 20 : 0;
    const float nose_down = within(gain * (c * slow_x + s * slow_y), 20);
    const float left_down = within(gain * (c * slow_y - s * slow_x), 20);
    const triple gyro = imu->gyro, change = {gyro.x - last_gyro.x, gyro.y - last_gyro.y, 0};
    last_gyro = gyro;
    out->roll = within(200 * (7 * (-left_down - is->attitude.roll) - gyro.x) - 1000 * change.x, 32767);
    out->pitch = within(200 * (7 * (-nose_down - is->attitude.pitch) + gyro.y) + 1000 * change.y, 32767);
    out->yaw = within(-100 * (4 * remainderf(want->attitude.yaw - is->attitude.yaw, 360) - gyro.z), 32767);
}

void powerDistribution(const control_t *in, motors_thrust_uncapped_t *out) {
    static const float left[] = {-1, -1, 1, 1}, front[] = {1, -1, -1, 1}, anticlockwise[] = {1, -1, 1, -1};
    for (int i = 0; i < 4; i++) {
        out->list[i] = in->controlMode == controlModeForce
                           ? in->normalizedForces[i] * 65535
                           : in->thrust + (left[i] * in->roll + front[i] * in->pitch) / 2 + anticlockwise[i] * in->yaw;
    }
}

/* One millisecond. Gives what M1 to M4 are asked for. */
void stabilise(double *thrusts_n) {
    clock_us += 1000;
    controllerOutOfTree(&control, &setpoint, &sensors, &state, ++step);
    motors_thrust_uncapped_t thrusts;
    powerDistribution(&control, &thrusts);
    if (steps_flying) steps_flying--;
    for (int i = 0; i < 4; i++) {
        const float thrust_n = fminf(thrusts.list[i], 65535) / 65535 * THRUST_MAX;
        thrusts_n[i] = thrust_n < THRUST_MIN ? 0 : thrust_n;
        if (thrusts_n[i] > 0) steps_flying = 2000;
    }
}
