/* What the scripts of `postern setup` say of the runtime. */
#include <glob.h>

#include "base/file.h"
#include "engines/wrapped.h"

#define TEXT_MAX (1U << 16)

enum share wrapped_share(const char *path)
{
    AUTO_FREE char *script = NULL;

    if (!path || text_ends_with(path, "postern-runc"))
        return path ? SHARE_ALL : SHARE_NONE;
    if (file_read(path, TEXT_MAX, &script, NULL) || !strstr(script, "/postern-runc "))
        return SHARE_NONE;
    return strstr(script, WRAPPED_ELSE) ? SHARE_NAMED : SHARE_ALL;
}

struct texts wrapped_earlier_defaults(void)
{
    AUTO(globfree) glob_t scripts = {0};
    struct texts found = {0};

    (void)glob(PATH_RUNTIMES "/{*,*/*}", GLOB_BRACE, NULL, &scripts);
    for (size_t i = 0; i < scripts.gl_pathc; i++) {
        AUTO_FREE char *text = NULL;
        char *rest = file_read(scripts.gl_pathv[i], TEXT_MAX, &text, NULL)
                         ? NULL
                         : strstr(text, WRAPPED_ELSE " '");

        strsep(&rest, "'");
        if (rest)
            ARRAY_ADD(&found, xstrdup(strsep(&rest, "'")));
    }
    return found;
}
