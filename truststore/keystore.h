/* Java's file `cacerts`. Every version of Java reads the format JKS, and no C library writes it. */
#pragma once

#include "truststore/content.h"

/*
 * It takes JKS with Java's default password, and PKCS #12 with none. These two return false for
 * any other file, and then make nothing.
 */
bool keystore_add(const struct content *file, const struct content *certificate,
                  struct content *with);
bool keystore_remove(const struct content *file, const struct content *certificate,
                     struct content *without);
