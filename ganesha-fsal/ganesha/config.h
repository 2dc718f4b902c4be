/*
 * The build settings of Debian's nfs-ganesha 4.3 and 6.5, which its headers include under this
 * name. Most of them change the layout of a structure, so they must match the installed binary.
 */
#pragma once

#define LINUX 1
#define HAVE_STRNLEN 1
#define HAVE_URCU_REF_GET_UNLESS_ZERO 1
#define GSH_CAN_HOST_LOCAL_FS 1
#define USE_NFSACL3 1
#define _HAVE_GSSAPI 1
#define _LGPL_SOURCE 1
#define _USE_9P 1
#define _USE_NFS3 1
#define _USE_NLM 1
#define _USE_RQUOTA 1
