package confine

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// probe tries, from the thread that starts the command, what the command must not be able to do.
func (k *keeper) probe() error {
	if err := k.guard.probe(); err != nil {
		return err
	}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&capabilityHeader, &sets[0]); err != nil || sets[0].Permitted != keptCapabilities() || sets[1].Permitted != 0 {
		return errors.New("capabilities remain")
	}
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("the host's processes can be seen")
	}
	// Without the filter, a descriptor that is not open gives another error.
	if err := unix.IoctlSetInt(-1, unix.TIOCSTI, 0); !errors.Is(err, unix.EPERM) {
		return errors.New("keystrokes can be put into the terminal")
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("no Unix socket can be made: %w", err)
	}
	defer unix.Close(socket)
	if unix.Connect(socket, &unix.SockaddrUnix{Name: canarySocket}) == nil {
		return errors.New("a Unix socket of the host's can be reached")
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return fmt.Errorf("the network cannot be examined: %w", err)
	}
	for _, other := range interfaces {
		if other.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp && other.Name != cableName {
			return fmt.Errorf("the network interface %s is up", other.Name)
		}
	}
	return nil
}

func (g *guard) probe() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return probeFiles(g.private, g.secrets, g.readOnly)
}
