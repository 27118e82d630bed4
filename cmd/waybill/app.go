package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// An app is what every command works with. Its fields are set once RunE runs.
type app struct {
	policyFlag, stateFlag string
	started               bool

	// json is the --json flag.
	json bool
	// paths are the state folder and the policy file.
	paths node.Paths
	// client calls admin endpoints, whether or not a server runs.
	client *admin.Client
	// out is standard output. It is flushed when the command returns.
	out *bufio.Writer
	// terminal says whether a person reads standard output directly.
	terminal bool
}

func newApp() *app {
	return &app{out: bufio.NewWriterSize(os.Stdout, 64<<10), terminal: isTerminal(os.Stdout)}
}

// nowhere is the state folder of a user with no home. It cannot be made, so only
// the commands that need one fail.
const nowhere = "/proc/no-home"

// within runs a command with its paths and its client set.
func (a *app) within(command func() error) (err error) {
	a.started = true
	named := cmp.Or(a.policyFlag, os.Getenv("WAYBILL_POLICY"))
	var homeless error
	if a.paths, homeless = node.Locate(cmp.Or(a.stateFlag, os.Getenv("WAYBILL_STATE")), named); homeless != nil {
		if a.paths, err = node.Locate(nowhere, named); err != nil {
			return err
		}
	}
	a.client = &admin.Client{Config: node.Config{Paths: a.paths, Logger: a.logger().Level(zerolog.WarnLevel)}}
	if err = command(); homeless != nil && err != nil && strings.Contains(err.Error(), nowhere) {
		return homeless
	}
	return err
}

// lastPolicy reads the policy file that was named, or else the one that decided the newest receipts.
func (a *app) lastPolicy() (*policy.Policy, error) {
	paths, err := a.paths.LastInForce()
	if err != nil {
		return nil, err
	}
	return node.Config{Paths: paths}.LoadPolicy()
}

// nextPolicy reads the policy file that was named, or else the one that a run would meet now.
func (a *app) nextPolicy() (*policy.Policy, error) {
	if a.paths.DefaultPolicy && a.paths.ServerRunning() {
		return a.lastPolicy()
	}
	return a.client.Config.LoadPolicy()
}

// logger writes to standard error: for people, or JSON Lines with --json.
func (a *app) logger() zerolog.Logger {
	if a.json {
		return zerolog.New(os.Stderr).With().Timestamp().Logger()
	}
	console := zerolog.ConsoleWriter{Out: visibleWriter{os.Stderr}, NoColor: true, TimeFormat: time.DateTime}
	return zerolog.New(console).With().Timestamp().Logger()
}

// confirm asks a person to agree, unless yes (a --yes flag) already has.
// Without a terminal it refuses, and never waits.
func (a *app) confirm(yes bool, question string) error {
	if yes {
		return nil
	}
	if !a.interactive() {
		return problem.Hint(errors.New("nothing was changed: there is no terminal to ask at"), "to agree, run it again with --yes")
	}
	if err := a.out.Flush(); err != nil {
		return err
	}
	fmt.Fprint(os.Stderr, safef("%s [y/N] ", question))
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // No answer is a no.
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// interactive reports whether there is a person to ask.
func (a *app) interactive() bool { return isTerminal(os.Stdin) && isTerminal(os.Stderr) }

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// noteIfIdle keeps a person who named the wrong state folder from trusting the result.
func (a *app) noteIfIdle(serving bool) {
	if !serving {
		a.notef("waybill: no server is running on %s; this applies to the next one that starts there", a.paths.State)
	}
}
