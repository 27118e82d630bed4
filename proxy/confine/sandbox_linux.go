package confine

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waybill-proxy/waybill/proxy/problem"
)

// A note passes between the launcher and the keeper. It has one field set,
// and an answer has Failure if the order could not be carried out.
type note struct {
	Spec   *Spec       `json:"spec,omitzero"`
	Plan   *Plan       `json:"plan,omitzero"`
	Start  *resumption `json:"start,omitzero"`
	Resume *resumption `json:"resume,omitzero"`
	Signal unix.Signal `json:"signal,omitzero"`

	Exposed map[string][]string `json:"exposed,omitzero"`
	Failure *problem.Error      `json:"failure,omitzero"`
	Event   *event              `json:"event,omitzero"`
}

// A resumption sets the command going, with the terminal or without.
type resumption struct {
	Terminal bool `json:"terminal"`
}

// An event is the command's stop or, without Stop, its end.
type event struct {
	Stop   unix.Signal `json:"stop,omitzero"`
	Status int         `json:"status"`
	// Terminal is set if the terminal's foreground job is inside.
	Terminal bool           `json:"terminal"`
	Failure  *problem.Error `json:"failure,omitzero"`
}

// The roles of sockets that never reach the server.
const (
	forwarded Role = "forwarded"
	// canary is a Unix socket of the host's, which the probe must fail to reach.
	canary Role = "canary"
)

// A Sandbox is the launcher's hold on a confined command.
type Sandbox struct {
	spec    Spec
	keeper  *exec.Cmd
	channel *Channel[note]
	answers chan answer
	events  chan event
	// hostPorts listen inside, one for each of spec.HostPorts.
	hostPorts []Socket
}

type answer struct {
	sockets []Socket
	err     error
}

// New makes the namespaces for a command. Apply must be called before Run, and Close last.
func New(spec Spec) (*Sandbox, error) {
	sockets, err := hostSockets(spec.Publish)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{spec: spec, answers: make(chan answer, 1), events: make(chan event, 1)}
	if err := s.startKeeper(); err != nil {
		closeAll(sockets)
		return nil, unavailable(fmt.Errorf("make a user namespace: %w", err), remedy())
	}
	go s.listen()
	if s.hostPorts, err = s.order(note{Spec: &spec}, sockets...); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// hostSockets makes the canary, and then a listener for each forward.
func hostSockets(publish []Forward) ([]Socket, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	sockets := []Socket{{canary, os.NewFile(uintptr(fd), "canary")}}
	for _, forward := range publish {
		socket, err := listen(forwarded, net.IPv4(127, 0, 0, 1), forward.From)
		if err != nil {
			closeAll(sockets)
			return nil, fmt.Errorf("--publish: %w", err)
		}
		sockets = append(sockets, socket)
	}
	return sockets, nil
}

func (s *Sandbox) startKeeper() error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[1])
	if s.channel, err = channelOn(pair[0]); err != nil {
		return err
	}
	// The keeper inherits its end where it is, which leaves the user's own descriptors in their places.
	if _, err := unix.FcntlInt(uintptr(pair[1]), unix.F_SETFD, 0); err != nil {
		return err
	}
	s.keeper = &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{keeperName, strconv.Itoa(pair[1])}, s.spec.Args...), Env: s.spec.Env,
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
			UidMappings: identityMap("uid_map", os.Geteuid()),
			GidMappings: identityMap("gid_map", os.Getegid()),
			AmbientCaps: []uintptr{
				unix.CAP_SYS_ADMIN, unix.CAP_SYS_RESOURCE, unix.CAP_SYS_PTRACE, unix.CAP_SETPCAP, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE,
			},
			Setpgid: true,
		},
	}
	return s.keeper.Start()
}

func channelOn(fd int) (*Channel[note], error) {
	file := os.NewFile(uintptr(fd), "channel")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return NewChannel[note](conn.(*net.UnixConn)), nil
}

// identityMap keeps a user's own id. For root it keeps every id, so that files keep their owners.
func identityMap(file string, own int) (ranges []syscall.SysProcIDMap) {
	if os.Geteuid() != 0 {
		return []syscall.SysProcIDMap{{ContainerID: own, HostID: own, Size: 1}}
	}
	text, _ := os.ReadFile("/proc/self/" + file) // With no map, the keeper fails at its first step.
	for line := range strings.Lines(string(text)) {
		var first, outer, size int
		if _, err := fmt.Sscan(line, &first, &outer, &size); err == nil {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ranges
}

// remedy says how this system can be made to confine.
func remedy() string {
	set := func(name, value string) bool {
		text, _ := os.ReadFile("/proc/sys/" + name)
		return strings.TrimSpace(string(text)) == value
	}
	switch {
	case set("kernel/apparmor_restrict_unprivileged_userns", "1") && os.Geteuid() != 0:
		return "AppArmor keeps user namespaces from this binary; allow them with " +
			"`waybill apparmor | sudo tee /etc/apparmor.d/waybill && sudo apparmor_parser -r /etc/apparmor.d/waybill`"
	case set("kernel/unprivileged_userns_clone", "0"):
		return "turn user namespaces on with `sudo sysctl kernel.unprivileged_userns_clone=1`"
	case set("user/max_user_namespaces", "0"):
		return "turn user namespaces on with `sudo sysctl user.max_user_namespaces=10000`"
	}
	return "it takes Linux 5.12 or newer, with user namespaces, seccomp and veth; in a container, that means " +
		"`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
}

var errKeeperGone = errors.New("the confinement ended early")

func (s *Sandbox) listen() {
	defer close(s.events)
	defer close(s.answers)
	for {
		n, sockets, err := s.channel.Receive()
		switch {
		case err != nil:
			return
		case n.Event != nil:
			s.events <- *n.Event
		case n.Failure != nil:
			s.answers <- answer{err: n.Failure}
		case n.Exposed != nil && s.spec.Exposed != nil:
			s.answers <- answer{sockets, s.spec.Exposed(n.Exposed)}
		default:
			s.answers <- answer{sockets: sockets}
		}
	}
}

// order sends a note that the keeper answers. One order at a time may wait.
func (s *Sandbox) order(n note, sockets ...Socket) ([]Socket, error) {
	if err := s.channel.Send(n, sockets...); err != nil {
		return nil, errors.Join(errKeeperGone, err)
	}
	a, ok := <-s.answers
	if !ok {
		return nil, errKeeperGone
	}
	return a.sockets, a.err
}

// Apply puts a plan in force, and returns the sockets that it asks for. If a
// secret cannot be hidden, the command is ended.
func (s *Sandbox) Apply(plan Plan) ([]Socket, error) { return s.order(note{Plan: &plan}) }

// Run starts the command, and returns its status as a shell would. Each
// connection to one of the host's ports is made only if forwardable agrees.
func (s *Sandbox) Run(forwardable func(port uint16) bool) (int, error) {
	for i, socket := range s.hostPorts {
		l, err := socket.Listener()
		if err != nil {
			return 1, err
		}
		defer l.Close()
		port := s.spec.HostPorts[i].To
		go Relay(l, func(net.Conn) (net.Conn, error) {
			if !forwardable(port) {
				return nil, os.ErrPermission
			}
			return dialLoopback(port)
		})
	}
	return s.runJob()
}

// Close ends every process inside.
func (s *Sandbox) Close() {
	s.channel.Close()
	_ = s.keeper.Process.Kill()
	// The kernel takes some milliseconds over the namespaces, for which nobody need wait.
	go func() { _ = s.keeper.Wait() }()
}
