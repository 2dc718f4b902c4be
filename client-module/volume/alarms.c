#include "client-module/volume/alarms.h"
