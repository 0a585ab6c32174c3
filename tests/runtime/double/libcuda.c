/* The driver of a machine with two GPUs. cuda.bindings finds every function through `look_up`. */
#include <stdlib.h>
#include <string.h>

void *(*look_up)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
  *function = !strcmp(name, "cuGetProcAddress") ? (void *)cuGetProcAddress_v2 : look_up(name);
  if (status) *status = !*function;
  return 0;
}

int cuInit(unsigned flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? 100 : 0;
}

int cuGetErrorName(int error, const char **name) { return *name = "CUDA_ERROR_NO_DEVICE", 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int capability = atoi(getenv("GPU_DOUBLE"));
  return *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 0, 0;
}
