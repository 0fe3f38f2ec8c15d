package admin

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// SiteState is a cluster's Status in one word.
type SiteState string

// The states.
const (
	SiteWell        SiteState = "ok"
	SiteHasProblems SiteState = "problems"
	// SiteAPIDown has a control plane that answers.
	SiteAPIDown     SiteState = "api-down"
	SiteUnreachable SiteState = "unreachable"
	// SiteUnreadable is a directory that could not be opened.
	SiteUnreadable SiteState = "unreadable"
)

// Site is the little of a Status that goes into a list of many.
type Site struct {
	Directory string    `json:"directory"`
	Server    string    `json:"server,omitempty"`
	State     SiteState `json:"state"`
	Nodes     int       `json:"nodes"`
	Ready     int       `json:"ready"`
	Waiting   int       `json:"waiting"`
	// ImageVersions are those of its nodes, each once.
	ImageVersions []string  `json:"imageVersions"`
	LastBackup    time.Time `json:"lastBackup,omitzero"`
	Problems      []string  `json:"problems"`
}

const (
	// sitesAtOnce bounds the memory. Sites that do not answer only wait, so they must not hold up the others.
	sitesAtOnce = 200
	siteTimeout = time.Minute
)

// Sites asks the clusters of directories side by side. open returns one of them.
func Sites(ctx context.Context, dirs []string, open func(dir string) (*Fleet, error)) []Site {
	sites := make([]Site, len(dirs))
	var asking errgroup.Group
	asking.SetLimit(sitesAtOnce)
	for i, dir := range dirs {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, siteTimeout)
			defer cancel()
			if fleet, err := open(dir); err != nil {
				sites[i] = Site{State: SiteUnreadable, ImageVersions: []string{}, Problems: []string{plain(err.Error())}}
			} else {
				sites[i] = fleet.Status(ctx).site()
			}
			sites[i].Directory = dir
			return nil
		})
	}
	_ = asking.Wait() // Failures are in the result.
	return sites
}

// Answers is false if neither the API nor a control plane could be read.
func (s Status) Answers() bool {
	return s.APIProblem == "" || slices.ContainsFunc(s.ControlPlanes, ControlPlane.answers)
}

func (s Status) site() Site {
	site := Site{Server: s.Server, State: SiteWell, Nodes: len(s.Nodes), Waiting: len(s.Waiting), ImageVersions: []string{}, Problems: s.Problems}
	switch {
	case !s.Answers():
		site.State, site.Problems = SiteUnreachable, []string{s.APIProblem}
	case s.APIProblem != "":
		site.State, site.Problems = SiteAPIDown, slices.Concat(s.Problems, []string{s.APIProblem})
	case len(s.Problems) > 0:
		site.State = SiteHasProblems
	}
	for _, node := range s.Nodes {
		if node.Ready {
			site.Ready++
		}
		if node.ImageVersion != "" && !slices.Contains(site.ImageVersions, node.ImageVersion) {
			site.ImageVersions = append(site.ImageVersions, node.ImageVersion)
		}
	}
	for _, last := range s.Backups {
		if last.Time.After(site.LastBackup) {
			site.LastBackup = last.Time
		}
	}
	return site
}
