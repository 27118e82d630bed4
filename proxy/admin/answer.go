package admin

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// ErrInterrupted means that the server stopped in the middle of an answer.
var ErrInterrupted = errors.New("the server stopped before it had finished answering")

const (
	itemPrefix = `{"item":`
	bufferSize = 64 << 10
	// flushDelay is the longest that an item waits for others to share its write.
	flushDelay = 10 * time.Millisecond
)

// An ending is the last line of an answer.
type ending struct {
	Done  bool           `json:"done,omitzero"`
	Error *problem.Error `json:"error,omitzero"`
}

// writeAnswer runs an endpoint and writes its whole answer to w.
func writeAnswer(ctx context.Context, n *node.Node, name string, request []byte, w io.Writer) {
	var mu sync.Mutex
	out := bufio.NewWriterSize(w, bufferSize)
	flush := func() {
		mu.Lock()
		defer mu.Unlock()
		_ = out.Flush() // The next write reports the error.
	}
	timer := time.AfterFunc(flushDelay, flush)
	defer timer.Stop()
	send := func(item []byte) error {
		mu.Lock()
		defer mu.Unlock()
		if out.Buffered() == 0 {
			timer.Reset(flushDelay)
		}
		_, err := out.Write(append(append(append(out.AvailableBuffer(), itemPrefix...), item...), "}\n"...))
		return cmp.Or(err, ctx.Err())
	}

	var err error
	if handle := handlers[name]; handle != nil {
		err = handle(ctx, n, request, send)
	} else {
		err = problem.Hint(fmt.Errorf("the server does not know the request %s", name), sameVersion)
	}
	end := ending{Done: err == nil}
	if err != nil {
		end.Error = problem.From(err)
	}
	mu.Lock()
	defer mu.Unlock()
	if err == nil || ctx.Err() == nil { // An answer that was called off is left without an ending.
		_ = json.MarshalWrite(out, end, exact) // A reader that has left needs no ending.
		_ = out.WriteByte('\n')
	}
	_ = out.Flush()
}

// readAnswer gives each item of an answer to receive, and returns its ending.
func readAnswer(ctx context.Context, answer io.Reader, receive func(item []byte) error) error {
	lines := bufio.NewScanner(answer)
	lines.Buffer(make([]byte, bufferSize), math.MaxInt)
	lines.Split(wholeLines)
	for lines.Scan() {
		if item, ok := bytes.CutPrefix(lines.Bytes(), []byte(itemPrefix)); ok {
			if err := receive(bytes.TrimSuffix(item, []byte("}"))); err != nil {
				return err
			}
			continue
		}
		var end ending
		if err := json.Unmarshal(lines.Bytes(), &end, exact); err != nil {
			return fmt.Errorf("read the server's answer: %w", err)
		}
		if end.Error != nil {
			return end.Error
		}
		if end.Done {
			return nil
		}
	}
	return cmp.Or(ctx.Err(), ErrInterrupted)
}

// wholeLines is bufio.ScanLines without a last line that was cut off.
func wholeLines(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) }
