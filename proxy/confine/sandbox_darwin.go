package confine

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/problem"
	"github.com/waybill-proxy/waybill/proxy/visible"
)

const (
	probeArgument  = "--probe-confinement"
	insideVariable = "WAYBILL_CONFINED"
	remedy         = "it takes /usr/bin/sandbox-exec, which does not work inside another sandbox"
)

// A trial is what the probe must fail to reach.
type trial struct {
	Private  []string `json:"private"`
	Secrets  []string `json:"secrets"`
	ReadOnly []string `json:"read_only"`
	Canary   string   `json:"canary"`
}

// Command returns the command under a Seatbelt profile, having proved that
// profile with a probe. It shares the host's loopback, where it reaches
// proxyPort and the forwarded ports.
func Command(spec Spec, secrets []string, proxyPort uint16) (*exec.Cmd, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ports := []uint16{proxyPort}
	for _, forward := range slices.Concat(spec.Publish, spec.HostPorts) {
		if forward.From != forward.To {
			return nil, problem.Usagef("on macOS the command shares the host's ports, so a forward takes one number")
		}
		ports = append(ports, forward.To)
	}
	canary, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer canary.Close()
	t := trial{spec.Private, secrets, spec.readOnly(binary), canary.Addr().String()}
	encoded, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	sandboxed := func(args ...string) *exec.Cmd {
		options := SeatbeltArguments(slices.Concat(t.Private, t.Secrets), t.ReadOnly, ports)
		cmd := exec.Command("/usr/bin/sandbox-exec", slices.Concat(options, []string{"--"}, args)...)
		cmd.Env = append(slices.Clone(spec.Env), insideVariable+"=1")
		return cmd
	}
	if out, err := sandboxed(binary, probeArgument, string(encoded)).CombinedOutput(); err != nil {
		return nil, unavailable(fmt.Errorf("%w: %s", err, visible.Line(string(out))), remedy)
	}
	cmd := sandboxed(spec.Args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd, nil
}

// Reenter must be called early in the program. It returns at once, unless the
// program was started to probe a profile.
func Reenter() {
	if len(os.Args) != 3 || os.Args[1] != probeArgument {
		return
	}
	if err := probe(os.Args[2]); err != nil {
		fmt.Print("the probe found that ", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func probe(encoded string) error {
	var t trial
	if err := json.Unmarshal([]byte(encoded), &t); err != nil {
		return err
	}
	if _, err := net.Dial("tcp", t.Canary); err == nil {
		return errors.New("the host's ports can be reached")
	}
	if syscall.Kill(os.Getppid(), 0) == nil {
		return errors.New("the host's processes can be signalled")
	}
	return probeFiles(t.Private, t.Secrets, t.ReadOnly)
}

// Inside reports whether this process is confined.
func Inside() bool { return os.Getenv(insideVariable) != "" }
