package confine

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func FuzzParseForward(f *testing.F) {
	for _, seed := range []string{"80", "8080:80", "0", "65536", "1:", ":1", "1:2:3", "+1", " 1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		forward, err := ParseForward(text)
		if err != nil {
			return
		}
		again, err := ParseForward(fmt.Sprint(forward.From, ":", forward.To))
		if err != nil || again != forward || forward.From == 0 || forward.To == 0 || strings.Trim(text, "0123456789:") != "" {
			t.Errorf("%q gave %+v", text, forward)
		}
	})
}

func pair(t *testing.T) (ends [2]*net.UnixConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "")
		conn, err := net.FileConn(file)
		if _ = file.Close(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		ends[i] = conn.(*net.UnixConn)
	}
	return ends
}

func TestChannelCarriesMoreSocketsThanOneSystemCall(t *testing.T) {
	const count = 300
	var sockets []Socket
	for range count {
		file, err := os.Open(os.DevNull)
		if err != nil {
			t.Fatal(err)
		}
		sockets = append(sockets, Socket{Transparent, file})
	}
	ends, sent := pair(t), make(chan error)
	go func() { sent <- NewChannel[LinkMessage](ends[0]).Send(LinkMessage{Token: "t"}, sockets...) }()
	message, got, err := NewChannel[LinkMessage](ends[1]).Receive()
	defer closeAll(got)
	if sendErr := <-sent; err != nil || sendErr != nil || message.Token != "t" || len(got) != count {
		t.Errorf("got %+v with %d sockets: %v, %v", message, len(got), err, sendErr)
	}
}

func FuzzChannel(f *testing.F) {
	for _, seed := range []string{"", "\xff\xff\xff\xff", "\x00\x00\x00\x02{}", "\x00\x00\x00\x0f" + `{"roles":["a"]}` + "\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		ends := pair(t)
		go func() { _, _ = ends[0].Write(data); _ = ends[0].Close() }()
		if _, sockets, _ := NewChannel[LinkMessage](ends[1]).Receive(); len(sockets) > 0 {
			t.Errorf("%d sockets came out of plain bytes", len(sockets))
		}
	})
}

func TestProbeNoticesEachOpenFile(t *testing.T) {
	folder := t.TempDir()
	file, gone := []string{filepath.Join(folder, "file")}, []string{filepath.Join(folder, "gone")}
	if err := os.WriteFile(file[0], nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for want, err := range map[string]error{
		"can be listed":  probeFiles([]string{folder}, nil, nil),
		"can be read":    probeFiles(nil, file, nil),
		"can be written": probeFiles(nil, nil, file),
		"<nil>":          probeFiles(gone, gone, gone),
	} {
		if !strings.HasSuffix(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestSeatbeltKeepsPathsOutOfTheProfile(t *testing.T) {
	const odd = `/Users/a") (allow default`
	args := SeatbeltArguments([]string{odd + "/state"}, []string{"/Users/policy.yaml"}, []uint16{8080})
	profile := args[len(args)-1]
	if strings.Contains(profile, "/Users") || strings.Count(profile, "(") != strings.Count(profile, ")") {
		t.Errorf("the profile:\n%s", profile)
	}
	for path, rule := range map[string]string{
		odd + "/state":       "(deny file-read* file-write* (subpath (param %q)))",
		"/Users/policy.yaml": "(deny file-write* (subpath (param %q)))",
		odd:                  "(deny file-write-unlink (literal (param %q)))",
	} {
		i := slices.IndexFunc(args, func(arg string) bool { return strings.HasSuffix(arg, "="+path) })
		if name, _, _ := strings.Cut(args[max(i, 0)], "="); !strings.Contains(profile, fmt.Sprintf(rule, name)) {
			t.Errorf("%s has no rule %s", path, rule)
		}
	}
	if strings.Count(profile, "network-outbound") != 1 || !strings.Contains(profile, `"localhost:8080"`) {
		t.Errorf("the proxy's port is not the only way out:\n%s", profile)
	}
}
