/* json-c without its coercions: a value of the wrong type reads as absent. */
#pragma once

#include <json-c/json.h>

#include "base/util.h"

static inline void json_put_at(json_object **object)
{
    json_object_put(*object);
}
#define AUTO_JSON AUTO(json_put_at)

/* One complete object or array, and nothing after it but white space; else NULL. */
json_object *json_parse(const char *text, size_t len);
/* As json_parse(), from a file of at most `max` bytes. -EBADMSG if it is no JSON. */
int json_read_file(const char *path, size_t max, json_object **object);
/* Whether the text that `parsed` was read from has more keys than that has kept. */
bool json_has_key_twice(const char *text, json_object *parsed);
/* One line. The object owns the result. */
const char *json_line(json_object *object);
void json_print(json_object *object);
/* That text, for what is not empty. It belongs to `object`. */
const char *json_pretty(json_object *object);

/* Each takes NULL, or something that is no object, as an object without that key. */
json_object *json_get(json_object *object, const char *key, json_type type);
const char *json_get_text(json_object *object, const char *key);
bool json_get_flag(json_object *object, const char *key);
int64_t json_get_int(json_object *object, const char *key, int64_t fallback);
/* An id is a decimal string, since it may pass 2^53. Zero when absent. */
uint64_t json_get_id(json_object *object, const char *key);
/* Zero for anything but an array. */
size_t json_count(json_object *array);
json_object *json_at(json_object *array, size_t index);
/* NULL unless a string without a NUL inside. */
const char *json_text(json_object *value);
bool json_is_text(json_object *value, const char *text);
/* Whether the array at `key` holds this text. */
bool json_lists(json_object *object, const char *key, const char *text);

json_object *json_new(void);
json_object *json_new_array(void);
/* These two take over `value`, and return it. */
json_object *json_set(json_object *object, const char *key, json_object *value);
json_object *json_push(json_object *array, json_object *value);
/* Sets nothing when `text` is NULL. */
void json_set_text(json_object *object, const char *key, const char *text);
void json_set_flag(json_object *object, const char *key, bool flag);
void json_set_int(json_object *object, const char *key, int64_t number);
void json_set_id(json_object *object, const char *key, uint64_t id);
/* Those of `keys` that `from` has. */
void json_copy_keys(json_object *to, json_object *from, const char *const *keys, size_t count);
void json_push_text(json_object *array, const char *text);
