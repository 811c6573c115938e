#include "base/devices.h"

#include "base/file.h"

int devices_tap_majors(struct tap_majors *majors)
{
    static const char *const drivers[TAP_DRIVERS] = {" macvtap", " ipvtap", " vhost-vdpa"};
    AUTO_FREE char *list = NULL;
    int err = file_read("/proc/devices", 1U << 16, &list, NULL);

    if (err)
        return err;
    *majors = (struct tap_majors){0};
    for (char *rest = list; rest;) {
        const char *line = strsep(&rest, "\n");

        for (size_t i = 0; i < TAP_DRIVERS && drivers[i]; i++)
            if (text_ends_with(line, drivers[i]))
                majors->at[i] = (uint32_t)strtoul(line, NULL, 10);
    }
    return 0;
}
