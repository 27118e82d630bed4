package admin

import (
	"context"
	"errors"
	"net"
	"os"
)

// ListenUnix opens a socket in the state folder, for its owner alone.
func ListenUnix(socket string) (listener *net.UnixListener, err error) {
	err = withShortPath(socket, func(path string) error {
		_ = os.Remove(path) // Whoever holds the state folder owns the socket, so this one is stale.
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// DialUnix connects to a socket that ListenUnix opened.
func DialUnix(ctx context.Context, socket string) (*net.UnixConn, error) {
	var conn net.Conn
	err := withShortPath(socket, func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
