/* Jansson, with scoped references. */
#pragma once

#include "common/cleanup.h"

#include <jansson.h>

DEFINE_AUTO(json_t, json_decref)
