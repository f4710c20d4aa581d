/* This file implements the calls about the driver and about whole cards. */
#include "script.h"

nvmlReturn_t nvmlInit_v2(void) { return enter(__func__, NO_CARD); }

nvmlReturn_t nvmlShutdown(void) { return enter(__func__, NO_CARD); }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size) {
    if (size < 80) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(NULL, "driver_version", "%79s", version);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) { ANSWER(NULL, "cuda_version", "%d", version); }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(NO_CARD);
    *count = 0;
    for (int card = 0; card < MAX_CARDS; card++) *count += is_present(card);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    for (int card = 0; card < MAX_CARDS; card++) {
        if (is_present(card) && index-- == 0) {
            *device = handle_of(card, NO_SLICE);
            return enter(__func__, card);
        }
    }
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    char name[16] = "uuid";
    if (size < 96) return NVML_ERROR_INVALID_ARGUMENT;
    if (slice_of(device) != NO_SLICE) snprintf(name, sizeof name, "mig%d", slice_of(device));
    ENTER(card_of(device));
    return scan(card_of(device), name, "%95s", uuid) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    if (size < 96) return NVML_ERROR_INVALID_ARGUMENT;
    ANSWER(device, "name", "%95[^\n]", name);
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ANSWER(device, "minor", "%u", minor);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ANSWER(device, "memory", "%llu", &memory->total);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ANSWER(device, "compute_capability", "%d.%d", major, minor);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ANSWER(device, "bus_id", "%31s", pci->busId);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *count) {
    bool is_telling = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
    /* Even a healthy card has corrected errors, and errors from before the driver was loaded. */
    *count = 5;
    if (!is_telling) return enter(__func__, card_of(device));
    ANSWER(device, "ecc_errors", "%llu", count);
}

/* Only NVIDIA's plugin makes these three calls, in the benchmark. */
const char *nvmlErrorString(nvmlReturn_t status) { return status ? "an error" : "no error"; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    for (int card = 0; card < MAX_CARDS; card++) {
        char own[96];
        if (scan(card, "uuid", "%95s", own) && !strcmp(own, uuid)) {
            *device = handle_of(card, NO_SLICE);
            return enter(__func__, card);
        }
    }
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuTopologyLevel_t *level) {
    /* Each pair of cards shares a PCIe switch. Other cards share only the system. */
    *level = card_of(a) / 2 == card_of(b) / 2 ? 10 : 50;
    return enter(__func__, card_of(a));
}

static nvmlReturn_t far_end(nvmlDevice_t device, unsigned link, char end[static 32]) {
    char name[24];
    snprintf(name, sizeof name, "nvlink%u", link);
    if (scan(card_of(device), name, "%31s", end)) return NVML_SUCCESS;
    return link < 18 ? NVML_ERROR_NOT_SUPPORTED : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active) {
    char end[32] = "";
    ENTER(card_of(device));
    nvmlReturn_t status = far_end(device, link, end);
    *active = strcmp(end, "down") != 0;
    return status;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci) {
    ENTER(card_of(device));
    nvmlReturn_t status = far_end(device, link, pci->busId);
    if (!strcmp(pci->busId, "switch")) strcpy(pci->busId, "FFFFFFFF:FF:FF.0");
    return status;
}

#ifndef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type) {
    char end[32] = "";
    ENTER(card_of(device));
    nvmlReturn_t status = far_end(device, link, end);
    *type = strcmp(end, "switch") ? NVML_NVLINK_DEVICE_TYPE_GPU : NVML_NVLINK_DEVICE_TYPE_SWITCH;
    return status;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    ANSWER(device, "memory", "%llu", &memory->total);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy) {
    ANSWER(device, "energy", "%llu", energy);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
                                       unsigned *pending, unsigned *failed) {
    /* None of these three values means that the card has failed. */
    *corrected = *uncorrected = *pending = 1;
    unsigned is_mig = 0;
    if (scan(card_of(device), "mig_mode", "%u", &is_mig) && is_mig) return NVML_ERROR_NOT_SUPPORTED;
    ANSWER(device, "remap_failed", "%u", failed);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ENTER(card_of(device));
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        bool is_known = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION &&
                        scan(card_of(device), "recovery_action", "%u", &field->value.uiVal);
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->nvmlReturn = is_known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    }
    return NVML_SUCCESS;
}

static void read_clique(nvmlDevice_t device, unsigned char *uuid, unsigned *id) {
    if (!scan(card_of(device), "clique", "%u", id)) return;
    for (int index = 0; index < 16; index++) uuid[index] = 0xa0 + index;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    read_clique(device, info->clusterUuid, &info->cliqueId);
    ANSWER(device, "fabric", "%hhu %u", &info->state, &info->status);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info) {
    if (info->version != nvmlGpuFabricInfo_v3) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    read_clique(device, info->clusterUuid, &info->cliqueId);
    ANSWER(device, "fabric", "%hhu %u %hhu", &info->state, &info->status, &info->healthSummary);
}
#endif
