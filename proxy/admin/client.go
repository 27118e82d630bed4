package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/problem"
)

// ErrNoServer is the error of a RunningOnly client when no server answers.
var ErrNoServer = errors.New("no server is running on this state folder")

// A Client reaches the node of one state folder. It holds nothing between
// calls, so it never keeps a server or another command waiting.
type Client struct {
	// Config opens the node when no server runs.
	Config node.Config

	runningOnly bool
}

// RunningOnly returns a client that fails with ErrNoServer where c would open
// the state folder itself.
func (c Client) RunningOnly() *Client {
	c.runningOnly = true
	return &c
}

// call returns the answer of whoever holds the state folder. While a server
// starts or stops, or another command has the folder, it waits for its turn.
func (c *Client) call(ctx context.Context, name string, request []byte) (io.ReadCloser, error) {
	var answer io.ReadCloser
	err := c.Config.AwaitTurn(ctx, func() (err error) {
		answer, err = c.callServer(ctx, name, request)
		switch {
		case !errors.Is(err, ErrNoServer):
		case !c.runningOnly:
			answer, err = c.callHere(ctx, name, request)
		case c.Config.Paths.ServerRunning():
			err = node.ErrBusy
		}
		return err
	})
	return answer, err
}

func (c *Client) callServer(ctx context.Context, name string, request []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://waybill/v1/"+name, bytes.NewReader(request))
	if err != nil {
		return nil, err
	}
	resp, err := (&http.Transport{DisableKeepAlives: true, DialContext: c.dial}).RoundTrip(req)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, fs.ErrPermission):
		return nil, problem.Hint(err, "run this as the user who owns %s", c.Config.Paths.State)
	case err != nil:
		return nil, problem.Hint(ErrNoServer, "start one with `waybill serve`")
	case resp.StatusCode != http.StatusOK:
		defer resp.Body.Close()
		why, _ := io.ReadAll(resp.Body) // The status is enough without it.
		return nil, fmt.Errorf("the server refused the request: %s: %s", resp.Status, bytes.TrimSpace(why))
	}
	return resp.Body, nil
}

func (c *Client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return DialUnix(ctx, c.Config.Paths.Socket())
}

// callHere answers in this process, and lets go of the state folder as soon
// as the answer is written, however slowly it is read.
func (c *Client) callHere(ctx context.Context, name string, request []byte) (io.ReadCloser, error) {
	n, err := node.Open(c.Config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(WithActor(ctx, Self()))
	return newSpool(cancel, func(w io.Writer) {
		writeAnswer(ctx, n, name, request, w)
		if err := n.Close(); err != nil {
			n.Logger.Error().Err(err).Msg("cannot close the state folder")
		}
	}), nil
}

// withShortPath calls use with a path to socket that fits a socket address.
func withShortPath(socket string, use func(path string) error) error {
	const maxPath = 100
	if len(socket) <= maxPath {
		return use(socket)
	}
	dir, err := os.MkdirTemp("/tmp", "waybill") // TMPDIR can be too long as well.
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	link := filepath.Join(dir, "state")
	if err := os.Symlink(filepath.Dir(socket), link); err != nil {
		return err
	}
	return use(filepath.Join(link, filepath.Base(socket)))
}
