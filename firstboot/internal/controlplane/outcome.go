package controlplane

import (
	"errors"
	"fmt"

	"imgbuild/firstboot/internal/status"
)

// notYet ends a step that has to wait, in a sentence that follows the machine's name.
type notYet struct {
	state status.State
	error
}

func (n notYet) Unwrap() error { return n.error }

func waiting(err error) error { return notYet{status.Waiting, err} }

// waitingf is for what others have to do, and busyf for what this machine is doing.
func waitingf(format string, args ...any) error {
	return notYet{status.Waiting, fmt.Errorf(format, args...)}
}

func busyf(format string, args ...any) error {
	return notYet{status.Joining, fmt.Errorf(format, args...)}
}

// errAgain ends a step after which the next is due at once.
var errAgain = errors.New("the control plane has moved on")
