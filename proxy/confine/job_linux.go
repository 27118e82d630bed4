package confine

import (
	"os"
	"os/signal"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// The command has a process group of its own, or its kill(0) would reach the
// launcher's neighbours. So the launcher stands in for it as the shell's job:
// it passes signals in, lends the terminal, and stops when the command stops.

var passedSignals = []unix.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT,
}

// catchSignals leaves alone those that are ignored, as under nohup, so that the command inherits that.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range passedSignals {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

func (s *Sandbox) runJob() (int, error) {
	signals := catchSignals()
	defer signal.Stop(signals)
	tty := openTerminal()
	defer tty.close()
	ours := func() bool { return tty.foreground() == unix.Getpgrp() }
	// In a pipeline a pager may need the terminal, so the command gets it only on asking.
	interactive := term.IsTerminal(0) && term.IsTerminal(1)

	// A note that cannot be sent means that the keeper has gone, which events then tells.
	_ = s.channel.Send(note{Start: &resumption{interactive && ours()}})
	for {
		select {
		case sig := <-signals:
			_ = s.channel.Send(note{Signal: sig.(unix.Signal)})
		case e, ok := <-s.events:
			if !ok {
				return 1, errKeeperGone
			}
			if e.Terminal {
				tty.give(unix.Getpgrp())
			}
			switch asked := e.Stop == unix.SIGTTIN || e.Stop == unix.SIGTTOU; {
			case e.Failure != nil:
				return e.Status, e.Failure
			case e.Stop == 0:
				return e.Status, nil
			case tty >= 0:
				if !asked || !ours() {
					suspend(e.Terminal || asked)
				}
				_ = s.channel.Send(note{Resume: &resumption{(asked || interactive) && ours()}})
			}
		}
	}
}

// suspend stops this process, and its job too if the terminal would have, and
// returns when they are continued. Where no shell could do that, the kernel
// does not stop them.
func suspend(wholeJob bool) {
	// Once Go has caught a signal, it never gives back the default action.
	type action [4]uintptr
	swap := func(next action) (last action) {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP), uintptr(unsafe.Pointer(&next)), uintptr(unsafe.Pointer(&last)), 8, 0, 0)
		return last
	}
	ignore, byDefault := action{1}, action{0}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer swap(swap(ignore))
	if wholeJob {
		_ = unix.Kill(0, unix.SIGTSTP)
	}
	swap(byDefault)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTSTP)
}

// A terminal is a descriptor of the controlling terminal, or -1.
type terminal int

func openTerminal() terminal {
	fd, _ := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	return terminal(fd)
}

func (t terminal) close() { _ = unix.Close(int(t)) }

// foreground is the process group that has the terminal, or 0 if this process cannot see it.
func (t terminal) foreground() int {
	group, _ := unix.IoctlGetUint32(int(t), unix.TIOCGPGRP)
	return int(group)
}

// give makes group the foreground job. A terminal that has hung up needs none.
func (t terminal) give(group int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	_ = unix.IoctlSetPointerInt(int(t), unix.TIOCSPGRP, group)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}
