// Package confine runs a command whose only way out is Waybill, and which
// cannot reach Waybill's keys, policy or server.
//
// On Linux three processes take part. The launcher is `waybill run`. It starts
// its own binary again as process 1 of new user, mount, PID, network and IPC
// namespaces. That keeper builds the command's view of the files and its
// network, gives up its privileges on one thread, proves the confinement from
// there, and starts the command from that thread. The keeper stays, to guard
// what a reload names, and takes every process with it when it ends.
//
// On macOS the command runs under a Seatbelt profile.
//
// Whatever cannot be set up or proved is an error, and the command does not run.
package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/waybill-proxy/waybill/proxy/problem"
)

// A Spec describes one confined command. Its paths are absolute.
type Spec struct {
	Args []string `json:"-"`
	Env  []string `json:"-"`
	// Private are folders that the command cannot look into.
	Private []string `json:"private"`
	// Policies are files that it can read and not change.
	Policies []string `json:"policies"`
	// Writable are folders that stay as they are, beside the working, home and
	// temporary folders.
	Writable []string `json:"writable"`
	// Replace maps a file, where it exists, to the one that is seen in its place.
	Replace map[string]string `json:"replace"`
	// Publish leads from the host's loopback to the command's, and HostPorts back.
	Publish   []Forward `json:"publish"`
	HostPorts []Forward `json:"host_ports"`
	// Exposed, if set, is told of each policy and each file of a plan whose way
	// has names in folders where the command may write, and of those names.
	Exposed func(ways map[string][]string) error `json:"-"`
}

// A Plan is what the policy in force asks of a confined run. The server sends
// one at the start and after each reload.
type Plan struct {
	// Secrets are files that the command cannot open.
	Secrets []string `json:"secrets"`
	// Files are the others that the policy names, such as roots and keys. It cannot change them.
	Files []string `json:"files"`
	// Ports need a transparent listener, and have none yet.
	Ports []uint16 `json:"ports"`
	// Reserved are the server's own ports, to which nothing is forwarded.
	Reserved []uint16 `json:"reserved"`
	// Renew asks for the proxy and DNS sockets too.
	Renew bool `json:"renew"`
}

// A Role says what a socket in a run's network is for.
type Role string

// The roles.
const (
	Proxy       Role = "proxy"
	Transparent Role = "transparent"
	DNSStream   Role = "dns_stream"
	DNSPackets  Role = "dns_packets"
)

// A Socket listens in a run's network, for a process outside to serve.
type Socket struct {
	Role Role
	File *os.File
}

// unavailable explains why the command was not started.
func unavailable(cause error, mend string) error {
	return problem.Hint(fmt.Errorf("cannot confine the command: %w", cause),
		"%s. With --unconfined the command runs all the same, free to ignore the proxy and to read Waybill's keys", mend)
}

// StartStatus is the status that a shell gives to a command that did not start.
func StartStatus(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// within reports whether path is folder or lies under it.
func within(path, folder string) bool {
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}

// union returns the paths that are in either list, once each and in order.
func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// resolved returns those paths that exist, with their links followed.
func resolved(paths ...string) (found []string) {
	for _, path := range paths {
		if target, err := filepath.EvalSymlinks(path); err == nil && filepath.IsAbs(target) {
			found = append(found, target)
		}
	}
	return found
}

// readOnly lists the policies, the binary, and the files from which the user's
// shell, service manager or SSH server would run what the command wrote.
func (s Spec) readOnly(binary string) []string {
	var paths []string
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		for _, name := range []string{
			".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".zshrc", ".zshenv", ".zprofile", ".config/fish",
			".config/systemd", ".config/environment.d", ".config/autostart", ".local/share/systemd", ".ssh", "Library/LaunchAgents",
		} {
			paths = append(paths, filepath.Join(home, name))
		}
	}
	if runtime := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(runtime) {
		paths = append(paths, filepath.Join(runtime, "systemd"))
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return slices.Contains(s.Writable, path) })
	return slices.Concat(s.Policies, []string{binary}, paths)
}

// probeFiles fails if this thread can reach what should be out of its reach.
func probeFiles(private, secrets, readOnly []string) error {
	for _, folder := range private {
		if entries, _ := os.ReadDir(folder); len(entries) > 0 {
			return fmt.Errorf("%s can be listed", folder)
		}
	}
	opens := func(path string, flag int) bool {
		file, err := os.OpenFile(path, flag, 0)
		return err == nil && file.Close() == nil
	}
	for _, path := range secrets {
		if opens(path, os.O_RDONLY) {
			return fmt.Errorf("%s can be read", path)
		}
	}
	for _, path := range readOnly {
		if opens(path, os.O_WRONLY) {
			return fmt.Errorf("%s can be written", path)
		}
	}
	return nil
}
