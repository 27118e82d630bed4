package main

import (
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waybill-proxy/waybill/proxy/confine"
	"github.com/waybill-proxy/waybill/proxy/gateway"
)

// A launcher starts the command of a run.
type launcher interface {
	// confined is what the run's receipts will say.
	confined() bool
	// launch runs args to their end inside run, and returns their exit status.
	launch(args []string, run *openRun) (exitStatus, error)
}

// unconfined asks the command to use the proxy, and cannot make it.
type unconfined struct{}

func (unconfined) confined() bool { return false }

func (unconfined) launch(args []string, run *openRun) (exitStatus, error) {
	// Few programs can speak TLS to a proxy, so this process does it for them.
	if proxy := run.settings.Proxy; proxy.Scheme == "https" {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return 1, err
		}
		defer l.Close()
		go gateway.Remote{Proxy: *proxy, Trust: run.Trust}.Relay(l)
		proxy.Scheme, proxy.Host = "http", l.Addr().String()
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = run.settings.Environ(), os.Stdin, os.Stdout, os.Stderr
	return supervise(cmd)
}

// supervise runs cmd, passes signals on to it, and returns its status as a shell would.
func supervise(cmd *exec.Cmd) (exitStatus, error) {
	signals := make(chan os.Signal, 8)
	for _, sig := range []os.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	defer close(signals)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return exitStatus(confine.StartStatus(err)), err
	}
	go func() {
		for sig := range signals {
			// The terminal sends these two to the command itself, and twice would mean more.
			if typed := sig == unix.SIGINT || sig == unix.SIGQUIT; !typed || !inForeground() {
				_ = cmd.Process.Signal(sig) // It may have ended.
			}
		}
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 1, err
	}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return exitStatus(128 + int(status.Signal())), nil
	}
	return exitStatus(cmd.ProcessState.ExitCode()), nil
}

// inForeground reports whether this process is in its terminal's foreground job.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	job, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && job == syscall.Getpgrp()
}
