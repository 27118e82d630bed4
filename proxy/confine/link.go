package confine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// A LinkMessage passes between a launcher and the server on its host. The
// launcher sends the run's Token. The server sends each Plan, and the launcher
// answers with an empty message and the sockets, once the plan is in force.
type LinkMessage struct {
	Token string `json:"token,omitzero"`
	Plan  *Plan  `json:"plan,omitzero"`
}

// A Link keeps a confined run attached to the server, across its restarts.
type Link struct {
	Token string
	Dial  func(context.Context) (*net.UnixConn, error)
	// Apply puts a plan in force, and returns the sockets that it asks for.
	Apply func(Plan) ([]Socket, error)

	// plan is nil while no server is attached.
	plan atomic.Pointer[Plan]
}

const redialPause = 100 * time.Millisecond

// Attach returns once the server's first plan is in force, and follows the
// later ones until ctx ends.
func (l *Link) Attach(ctx context.Context) error {
	channel, err := l.open(ctx)
	if err != nil {
		return err
	}
	go func() {
		for ctx.Err() == nil {
			if channel != nil {
				stop := context.AfterFunc(ctx, channel.Close)
				for l.follow(channel) == nil {
				}
				l.plan.Store(nil)
				stop()
				channel.Close()
			}
			time.Sleep(redialPause)
			channel, _ = l.open(ctx) // Until a server is back, the run has no network.
		}
	}()
	return nil
}

func (l *Link) open(ctx context.Context) (*Channel[LinkMessage], error) {
	conn, err := l.Dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("reach the server: %w", err)
	}
	channel := NewChannel[LinkMessage](conn)
	if err = channel.Send(LinkMessage{Token: l.Token}); err == nil {
		err = l.follow(channel)
	}
	if err != nil {
		channel.Close()
		return nil, err
	}
	return channel, nil
}

func (l *Link) follow(channel *Channel[LinkMessage]) error {
	message, _, err := channel.Receive()
	if err != nil || message.Plan == nil {
		return errors.Join(errors.New("the server did not take the run"), err)
	}
	sockets, err := l.Apply(*message.Plan)
	if err != nil {
		return err
	}
	l.plan.Store(message.Plan)
	return channel.Send(LinkMessage{}, sockets...)
}

// Plan returns the plan in force, or nil while no server is attached.
func (l *Link) Plan() *Plan { return l.plan.Load() }

// Forwardable reports whether a port of the host is known not to be Waybill's.
func (l *Link) Forwardable(port uint16) bool {
	plan := l.Plan()
	return plan != nil && !slices.Contains(plan.Reserved, port)
}
