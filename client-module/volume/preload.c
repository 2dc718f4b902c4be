/* Fetching the headers of many children at once, ahead of their lookups. */
#include "client-module/volume/operations.h"
