package source

import "context"

// visitTries is how often a medium may fail to mount before it has to be plugged in again.
const visitTries = 5

// Visitor shows each medium that is plugged in once, for reading that may take minutes. It mounts
// beside a Watcher, and so holds up no search for a credential.
type Visitor struct {
	options Options
	tries   map[volumeID]int
}

type volumeID struct{ name, medium string }

// NewVisitor uses the Root and Run of options.
func NewVisitor(options Options) *Visitor { return &Visitor{options: options} }

// Visit calls visit for each medium that it has not shown yet.
func (s *Visitor) Visit(ctx context.Context, visit func(device, dir string)) {
	tries := map[volumeID]int{}
	for _, v := range listVolumes(s.options.Root) {
		id := volumeID{v.name, v.medium}
		if tries[id] = s.tries[id] + 1; tries[id] > visitTries {
			continue
		}
		// The Watcher tells of a volume that cannot be read.
		if _, err := s.options.visit(ctx, v, mountPoint+"-visit", func(dir string) error { visit("/dev/"+v.name, dir); return nil }); err == nil {
			tries[id] = visitTries
		}
	}
	s.tries = tries
}
