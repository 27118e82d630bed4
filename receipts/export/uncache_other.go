//go:build !linux

package export

import "os"

func uncache(*os.File) {}
