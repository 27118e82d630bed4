package confine

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waybill-proxy/waybill/proxy/problem"
)

const keeperName = "waybill-confine"

// Reenter must be called early in the program. It returns at once, unless the
// program was started to confine a command.
func Reenter() {
	if len(os.Args) < 3 || os.Args[0] != keeperName || os.Getpid() != 1 {
		return
	}
	runtime.LockOSThread() // The thread that is restricted must be able to end, which the main one cannot.
	fd, _ := strconv.Atoi(os.Args[1])
	if channel, err := channelOn(fd); err == nil {
		(&keeper{channel: channel, args: os.Args[2:]}).serve()
	}
	os.Exit(1)
}

// Inside reports whether this process is confined.
func Inside() bool {
	_, err := os.Stat(ownFolder)
	return err == nil
}

// The keeper is process 1 of a run's namespaces.
type keeper struct {
	channel *Channel[note]
	args    []string
	tty     terminal
	guard   *guard
	network network
	command int
	ending  sync.Mutex
}

// serve carries out the launcher's orders for as long as the launcher lives.
func (k *keeper) serve() {
	catchSignals() // None of them is meant for the keeper.
	for {
		n, sockets, err := k.channel.Receive()
		switch {
		case err != nil:
			return
		case n.Spec != nil:
			k.answer(k.build(*n.Spec, sockets))
		case n.Plan != nil:
			k.answer(k.apply(*n.Plan))
		case n.Start != nil:
			k.start(n.Start.Terminal)
		case n.Resume != nil:
			if n.Resume.Terminal {
				k.tty.give(k.command)
			}
			k.signal(unix.SIGCONT)
		default:
			k.signal(n.Signal)
		}
	}
}

func (k *keeper) answer(sockets []Socket, err error) {
	var n note
	if err != nil {
		n.Failure = problem.From(err)
	} else {
		n.Exposed = k.guard.exposed()
	}
	_ = k.channel.Send(n, sockets...) // The next Receive fails too.
}

// explain gives an error of the system's the way to mend it.
func explain(err error) error {
	if _, explained := errors.AsType[*problem.Error](err); err == nil || explained {
		return err
	}
	return unavailable(err, remedy())
}

// build makes the command's files and network, and returns a listener for each host port.
func (k *keeper) build(spec Spec, given []Socket) (hostPorts []Socket, err error) {
	k.tty = openTerminal()
	// The command shares the keeper's user, and must not be able to look into it.
	if err := errors.Join(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), sealDescriptors()); err != nil {
		return nil, explain(err)
	}
	if k.network, err = newNetwork(); err != nil {
		return nil, explain(fmt.Errorf("make its network: %w", err))
	}
	if k.guard, err = newView(spec, given[0].File); err != nil {
		return nil, explain(err)
	}
	for i, forward := range spec.Publish {
		l, err := given[i+1].Listener()
		if err != nil {
			return nil, err
		}
		go Relay(l, func(net.Conn) (net.Conn, error) { return dialLoopback(forward.To) })
	}
	for _, forward := range spec.HostPorts {
		socket, err := listen(forwarded, net.IPv4(127, 0, 0, 1), forward.From)
		if err != nil {
			return nil, fmt.Errorf("--host-port: %w", err)
		}
		hostPorts = append(hostPorts, socket)
	}
	return hostPorts, nil
}

// sealDescriptors lets the command inherit pipes and files. An open folder or
// socket of the host's would lead out.
func sealDescriptors() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		var info unix.Stat_t
		if unix.Fstat(fd, &info) != nil {
			continue // It was the listing's own.
		}
		switch kind := info.Mode & unix.S_IFMT; {
		case fd <= 2 && kind == unix.S_IFDIR:
			return problem.Usagef("standard input, output or error is a folder")
		case fd > 2 && kind != unix.S_IFIFO && kind != unix.S_IFREG:
			unix.CloseOnExec(fd)
		}
	}
	return err
}

func (k *keeper) apply(plan Plan) ([]Socket, error) {
	if err := k.guard.add(plan, k.abandon); err != nil {
		if k.command != 0 {
			k.abandon(err)
		}
		return nil, explain(err)
	}
	return k.network.open(plan)
}

// abandon ends the command, because something is no longer guarded.
func (k *keeper) abandon(cause error) {
	k.end(1, fmt.Errorf("the command was ended, since it could not be kept confined: %w", cause))
}

func (k *keeper) end(status int, err error) {
	k.ending.Lock() // For good: the kill below must not be reported in place of its cause.
	e := event{Status: status, Terminal: k.tty.foreground() > 0}
	if err != nil {
		e.Failure = problem.From(err)
	}
	_ = unix.Kill(-1, unix.SIGKILL) // Every other process of this namespace, if there is one.
	_ = k.channel.Send(note{Event: &e})
	os.Exit(0)
}

func (k *keeper) start(withTerminal bool) {
	status, failed := 1, make(chan error)
	go func() {
		runtime.LockOSThread() // For good: the thread ends with the goroutine.
		if err := restrict(); err != nil {
			failed <- explain(err)
		} else if err := k.probe(); err != nil {
			failed <- explain(fmt.Errorf("the probe found that %w", err))
		} else if k.command, err = k.spawn(withTerminal); err != nil {
			status = StartStatus(err)
			failed <- err
		}
		close(failed)
	}()
	if err := <-failed; err != nil {
		k.end(status, err)
	}
	go k.reap()
}

func (k *keeper) spawn(withTerminal bool) (pid int, err error) {
	cmd := exec.Command(k.args[0], k.args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: withTerminal, Ctty: int(k.tty)}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}

// reap collects every process that ends inside, and reports on the command.
func (k *keeper) reap() {
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil); {
		case err != nil && !errors.Is(err, unix.EINTR):
			k.end(1, err)
		case pid != k.command:
		case status.Stopped():
			_ = k.channel.Send(note{Event: &event{Stop: status.StopSignal(), Terminal: k.tty.foreground() > 0}})
		case status.Signaled():
			k.end(128+int(status.Signal()), nil)
		default:
			k.end(status.ExitStatus(), nil)
		}
	}
}

// signal sends what a terminal would send to the whole job, and the rest to the command.
func (k *keeper) signal(sig unix.Signal) {
	target := k.command
	switch sig {
	case unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH:
		target = -target
	}
	_ = unix.Kill(target, sig) // It may have ended.
}
