/*
 * Ganesha's and ntirpc's headers. Include these only through this file, and keep every difference
 * between Ganesha's versions here. libtirpc's headers cannot share a source file with them.
 */
#pragma once

#include <config.h>

#include <fsal.h>

#include <FSAL/access_check.h>
#include <FSAL/fsal_commonlib.h>
#include <FSAL/fsal_config.h>
#include <FSAL/fsal_init.h>
#include <export_mgr.h>
#include <fsal_convert.h>
#include <fsal_up.h>
#include <nfs_core.h>
#include <nfs_exports.h>
#include <nfs_proto_data.h>
#include <nfs_proto_functions.h>
#include <sal_data.h>
