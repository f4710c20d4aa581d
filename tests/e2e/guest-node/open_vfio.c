/* This program opens a PCI function as QEMU does, and prints its vendor and device ID.
 *
 * Usage: open_vfio GROUP-FILE ADDRESS...
 */
#include <err.h>
#include <fcntl.h>
#include <linux/vfio.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int check(int result, const char *step) {
    if (result < 0) err(1, "%s", step);
    return result;
}

int main(int count, char **arguments) {
    if (count < 2) errx(2, "name a group's file");
    int container = check(open("/dev/vfio/vfio", O_RDWR), "open the container");
    int group = check(open(arguments[1], O_RDWR), "open the group");
    check(ioctl(group, VFIO_GROUP_SET_CONTAINER, &container), "attach the group");
    check(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), "choose the IOMMU");
    for (int next = 2; next < count; next++) {
        int device = check(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, arguments[next]), arguments[next]);
        struct vfio_region_info config = {.argsz = sizeof config, .index = VFIO_PCI_CONFIG_REGION_INDEX};
        uint16_t ids[2];
        check(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &config), "find the config space");
        check((int)pread(device, ids, sizeof ids, (off_t)config.offset), "read the config space");
        printf("%s %04x:%04x\n", arguments[next], ids[0], ids[1]);
    }
    return 0;
}
