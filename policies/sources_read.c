/* Who parses the sources. This is apart, so that the runtime's programs link no grammar. */
#include "policies/source_texts.h"
#include "policies/sources.h"

int sources_read(struct spec *spec, bool is_again, char **errors)
{
    struct fetching how = {.is_again = is_again, .is_privileged = geteuid() == 0};
    bool is_typed = !is_again;

    ARRAY_EACH (source, &spec->sources)
        is_typed &= source->origin && source->text;
    if (how.is_privileged && !is_typed)
        return sources_compile(spec, is_again, errors);
    AUTO_JSON json_object *request = sources_fetch(&spec->sources, &how);
    AUTO_JSON json_object *result = json_new();

    source_texts_parse(request, result);
    return sources_take(spec, request, result, errors);
}
