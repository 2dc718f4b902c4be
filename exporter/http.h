/*
 * How rtnfs runs rtnfs-http. For each scrape that sends one byte on the channel, and rtnfs answers
 * with a uint64_t size and that much text. A size of zero is a failure. It ends with the channel.
 */
#pragma once

enum {
    HTTP_LISTENER_FD = 0,
    HTTP_CHANNEL_FD = 1,
};
