#include "client-module/volume/freshness.h"
