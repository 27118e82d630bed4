package wire

import "golang.org/x/sys/unix"

// Darwin sets POLLHUP beside POLLIN once the peer has sent its FIN.
const pollForHangUp, pollHungUp = unix.POLLIN, unix.POLLHUP
