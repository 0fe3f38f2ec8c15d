package validate

import (
	"strings"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/image/ignition"
	"imgbuild/pkg/internal/image/nodecheck"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/nodeconfig"
)

func (r *Report) checkBlueprint(text []byte) error {
	r.Kind = "blueprint"
	bp, err := blueprint.ParseFor(r.options.Distro, r.File, text)
	if err == nil {
		err = bp.CheckArch()
	}
	if err != nil {
		return err
	}
	if strings.HasPrefix(bp.Join.URL, "http:") && len(bp.Join.CAPins) == 0 {
		file, line := bp.Where("join.url", "")
		r.Notices.Add(problem.Problem{
			File: file, Line: line, Field: "join.url",
			Cause: "a plain HTTP URL works only with a CA pin", Remedy: "build with --cluster, or add join.ca_pins",
		})
	}
	files := nodecheck.Config{Network: nodeconfig.Network(bp.Network)}
	files.AddBlueprint(bp)
	if err := r.checkOnNode(files, nodecheck.ImageOf(bp)); err != nil {
		return err
	}
	mask(bp)
	r.Blueprint = bp
	return nil
}

func mask(bp *blueprint.Blueprint) {
	custom := &bp.Customizations
	for i, user := range custom.Users {
		if user.Password != "" {
			custom.Users[i].Password = field.Mask
		}
	}
	for i, file := range custom.Files {
		custom.Files[i].Data = ignition.MaskContents(file.Data)
	}
	arguments := custom.Kernel.Args()
	for i, argument := range arguments {
		arguments[i] = field.MaskKernelArgument(argument)
	}
	custom.Kernel.Append = strings.Join(arguments, " ")
	if bp.Network.WiFiPassword != "" {
		bp.Network.WiFiPassword = field.Mask
	}
	if bp.Proxy.URL != "" {
		bp.Proxy.URL = field.MaskURL(bp.Proxy.URL)
	}
	if bp.Join.URL != "" {
		bp.Join.URL = field.MaskJoinURL(bp.Join.URL)
	}
}
