/* Stands in for every header of the Crazyflie firmware that the adapter includes. It has only the names that the
 * adapter uses, with the firmware's meanings. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifndef UNCOMPENSATED
#define CONFIG_ENABLE_THRUST_BAT_COMPENSATED 1
#endif
#ifndef THRUST_MAX
#define THRUST_MAX 0.12f /* N */
#define THRUST_MIN 0.0128f
#endif
#define RATE_MAIN_LOOP 1000

typedef uint32_t stabilizerStep_t;
typedef struct { float x, y, z; } triple;
typedef struct { float roll, pitch, yaw; } angles; /* degrees; pitch is positive nose up */
typedef struct { float x, y, z, w; } quaternion_t;
enum { modeDisable, modeAbs, modeVelocity };

typedef struct { triple gyro; /* degrees a second, forward-left-up */ } sensorData_t;
typedef struct { triple position, velocity; quaternion_t attitudeQuaternion; angles attitude; } state_t;
typedef struct {
    struct { int x, y, z, yaw, quat; } mode;
    triple position;
    angles attitude;
    float thrust;
    triple velocity, acceleration;
    quaternion_t attitudeQuaternion;
} setpoint_t;

enum { controlModeLegacy, controlModeForce = 2 };
typedef struct {
    union {
        float normalizedForces[4];
        struct { int16_t roll, pitch, yaw; float thrust; };
    };
    int controlMode;
} control_t;
typedef struct { int32_t list[4]; } motors_thrust_uncapped_t;

typedef enum { StateEstimatorTypeComplementary = 1, StateEstimatorTypeKalman } StateEstimatorType;
enum { ControllerTypeOot = 6 };
enum { TRAJECTORY_STATE_FLYING = 1, TRAJECTORY_STATE_LANDING = 3 };

void controllerOutOfTreeInit(void);
bool controllerOutOfTreeTest(void);
void controllerOutOfTree(control_t *, const setpoint_t *, const sensorData_t *, const state_t *, stabilizerStep_t);
void controllerPidInit(void);
bool controllerPidTest(void);
void controllerPid(control_t *, const setpoint_t *, const sensorData_t *, const state_t *, stabilizerStep_t);
void powerDistribution(const control_t *, motors_thrust_uncapped_t *);
int crtpCommanderHighLevelGetPlannerState(void);
int crtpCommanderHighLevelLand(float height_m, float duration_s);
StateEstimatorType stateEstimatorGetType(void);
bool supervisorIsFlying(void);
bool pmIsBatteryLow(void);
uint64_t usecTimestamp(void);

/* The test reads these tables. A type is its ctypes code. */
typedef struct { const char *name; const void *address; int type; } entry;
enum { PARAM_UINT8 = 'B', PARAM_UINT32 = 'I', PARAM_FLOAT = 'f', PARAM_UINT16 = 'H', PARAM_RONLY = 256 };
enum { LOG_UINT8 = 'B', LOG_FLOAT = 'f' };
#define PARAM_GROUP_START(group) const entry params_##group[] = {
#define PARAM_ADD(type, name, address) {#name, address, type},
#define PARAM_GROUP_STOP(group) {0}};
#define LOG_GROUP_START(group) const entry logs_##group[] = {
#define LOG_ADD PARAM_ADD
#define LOG_GROUP_STOP PARAM_GROUP_STOP

#define EVENTTRIGGER(name) static const char eventTrigger_##name[] = #name;
void eventTrigger(const void *event);
