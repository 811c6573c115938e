/* Java's file `cacerts`. Every version of Java reads the format JKS, and no C library writes it. */
#pragma once

#include "truststore/content.h"

/* Whether it is JKS, with a password other than Java's default. */
bool keystore_has_own_password(const struct content *file);
/*
 * These make JKS with the default password, from JKS. The first also takes PKCS #12 that is not
 * encrypted. For any other file they return false, and make nothing.
 */
bool keystore_add(const struct content *file, const struct content *certificate,
                  struct content *with);
bool keystore_remove(const struct content *file, const struct content *certificate,
                     struct content *without);
