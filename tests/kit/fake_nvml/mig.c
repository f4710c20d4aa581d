/* This file implements the calls about MIG. A GPU instance's handle is the handle of one of its MIG
 * devices. */
#include "script.h"

#ifndef OLD_DRIVER
enum { MAX_SLICES = 7 };

typedef struct {
    unsigned gpu_instance, compute_instance, profile, whole, part;
    unsigned long long mebibytes;
} slice_t;

/* As on real cards, a profile's ID is not its number. */
static unsigned profile_id(unsigned number) { return 40 - number; }

static nvmlReturn_t read_slice(void *handle, slice_t *slice) {
    char name[16];
    *slice = (slice_t){0};
    snprintf(name, sizeof name, "mig%d", slice_of(handle));
    bool found = scan(card_of(handle), name, "%*s %u %u %u %u %u %llu", &slice->gpu_instance,
                      &slice->compute_instance, &slice->profile, &slice->whole, &slice->part,
                      &slice->mebibytes);
    return found ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

#define ENTER_SLICE(handle)  \
    slice_t slice;           \
    ENTER(card_of(handle));  \
    nvmlReturn_t result = read_slice(handle, &slice)

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ANSWER(device, "mig_mode", "%u %u", current, pending);
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    *count = MAX_SLICES;
    return enter(__func__, card_of(device));
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *found) {
    *found = handle_of(card_of(device), index);
    ENTER_SLICE(*found);
    return result == NVML_SUCCESS ? result : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    ENTER_SLICE(device);
    *id = slice.gpu_instance;
    return result;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    ENTER_SLICE(device);
    *id = slice.compute_instance;
    return result;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    ENTER_SLICE(device);
    attributes->gpuInstanceSliceCount = slice.whole;
    attributes->computeInstanceSliceCount = slice.part;
    attributes->multiprocessorCount = 14 * slice.part;
    attributes->sharedCopyEngineCount = slice.whole;
    attributes->sharedDecoderCount = slice.whole * 2 / 3;
    attributes->memorySizeMB = slice.mebibytes;
    return result;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t device, unsigned id, nvmlGpuInstance_t *instance) {
    slice_t slice;
    ENTER(card_of(device));
    for (int index = 0; index < MAX_SLICES; index++) {
        *instance = handle_of(card_of(device), index);
        if (read_slice(*instance, &slice) == NVML_SUCCESS && slice.gpu_instance == id) return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t instance, nvmlGpuInstanceInfo_t *info) {
    ENTER_SLICE(instance);
    info->id = slice.gpu_instance;
    info->profileId = profile_id(slice.profile);
    return result;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfo(nvmlDevice_t device, unsigned number,
                                                 nvmlGpuInstanceProfileInfo_t *info) {
    ENTER(card_of(device));
    info->id = profile_id(number);
    /* No card has every profile, and a driver may not know the header's last profile. */
    if (number >= NVML_GPU_INSTANCE_PROFILE_COUNT - 1) return NVML_ERROR_INVALID_ARGUMENT;
    return number == 8 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}
#endif
