package problem

import "fmt"

// Unfinished says how to finish work that has stopped halfway. The user needs that after an interrupt too.
type Unfinished struct{ error }

// Unfinishedf formats like fmt.Errorf.
func Unfinishedf(format string, args ...any) error { return Unfinished{fmt.Errorf(format, args...)} }

func (u Unfinished) Unwrap() error { return u.error }
