package admin

import (
	"context"
	"os"
	"os/user"
	"strconv"
)

type actorKey struct{}

// WithActor names the person on whose behalf ctx acts. The caller has
// authenticated them.
func WithActor(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, actorKey{}, name)
}

// Actor is the person who made the request: the user at the other end of the
// socket, or whoever WithActor named. A request never names its own actor.
func Actor(ctx context.Context) string {
	name, _ := ctx.Value(actorKey{}).(string)
	return name
}

// Self is the name of the user who runs this process.
func Self() string { return userName(os.Getuid()) }

func userName(uid int) string {
	if u, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return u.Username
	}
	return "uid:" + strconv.Itoa(uid)
}
