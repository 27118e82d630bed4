package main

import (
	"fmt"
	"os"
	"time"

	"github.com/waybill-proxy/waybill/proxy/admin"
)

// A meter shows the progress of a long command on standard error. A terminal
// gets one line that is redrawn, and a file a line every few seconds.
type meter struct {
	doing  string
	redraw bool
	next   time.Time
	drawn  bool
}

func newMeter(doing string) *meter {
	return &meter{doing: doing, redraw: isTerminal(os.Stderr), next: time.Now().Add(time.Second)}
}

func (m *meter) show(p admin.Progress) {
	if p.Total > 0 {
		m.sayf("%s: %d%%", m.doing, min(100, 100*p.Done/p.Total))
	} else { // Only a pipe has no known size.
		m.sayf("%s: %d MiB", m.doing, p.Done>>20)
	}
}

func (m *meter) sayf(format, doing string, amount int64) {
	switch now := time.Now(); {
	case now.Before(m.next):
	case m.redraw:
		m.end()
		fmt.Fprintf(os.Stderr, format, doing, amount)
		m.drawn, m.next = true, now.Add(100*time.Millisecond)
	default:
		fmt.Fprintf(os.Stderr, format+"\n", doing, amount)
		m.next = now.Add(5 * time.Second)
	}
}

// end clears the line.
func (m *meter) end() {
	if m.drawn {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	m.drawn = false
}

// A meteredFile shows how much of a file has been read.
type meteredFile struct {
	file *os.File
	*meter
	admin.Progress
}

// openMetered opens a file, or standard input for "-".
func openMetered(doing, path string) (*meteredFile, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
	}
	f := &meteredFile{file: file, meter: newMeter(doing)}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		f.Total = info.Size()
	}
	return f, nil
}

func (f *meteredFile) Read(p []byte) (int, error) {
	n, err := f.file.Read(p)
	f.Done += int64(n)
	f.show(f.Progress)
	return n, err
}

func (f *meteredFile) Close() error {
	f.end()
	return f.file.Close()
}
