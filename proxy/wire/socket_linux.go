package wire

import "golang.org/x/sys/unix"

const pollForHangUp, pollHungUp = unix.POLLRDHUP, unix.POLLRDHUP
