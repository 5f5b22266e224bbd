package main

import (
	"errors"
	"fmt"
	"net/http"
	"path"

	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
)

func (b *backend) export(w http.ResponseWriter, r *http.Request) {
	profiles, err := readOTLP(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	for _, resource := range profiles.ResourceProfiles().All() {
		labels := map[string]string{}
		for name, value := range resource.Resource().Attributes().All() {
			labels[name] = value.AsString()
		}
		for _, scope := range resource.ScopeProfiles().All() {
			for _, message := range scope.Profiles().All() {
				b.store(fromOTLP(message, profiles.Dictionary(), labels))
			}
		}
	}
	w.Header().Set("Content-Type", "application/x-protobuf")
}

func readOTLP(r *http.Request) (pprofile.Profiles, error) {
	export := pprofileotlp.NewExportRequest()
	if r.Header.Get("Content-Type") != "application/x-protobuf" || r.Header.Get("Content-Encoding") != "gzip" {
		return export.Profiles(), errors.New("expected a gzipped protocol buffer")
	}
	raw, err := gunzip(r.Body)
	if err == nil {
		err = export.UnmarshalProto(raw)
	}
	if err == nil && !startsWithZeros(export.Profiles().Dictionary()) {
		err = errors.New("each table of the dictionary must start with its zero value")
	}
	return export.Profiles(), err
}

func startsWithZeros(tables pprofile.ProfilesDictionary) bool {
	return tables.StringTable().At(0) == "" &&
		tables.MappingTable().At(0).Equal(pprofile.NewMapping()) &&
		tables.LocationTable().At(0).Equal(pprofile.NewLocation()) &&
		tables.FunctionTable().At(0).Equal(pprofile.NewFunction()) &&
		tables.LinkTable().At(0).Equal(pprofile.NewLink()) &&
		tables.AttributeTable().At(0).KeyStrindex() == 0 &&
		tables.StackTable().At(0).LocationIndices().Len() == 0
}

func fromOTLP(message pprofile.Profile, tables pprofile.ProfilesDictionary, labels map[string]string) profile {
	text := func(index int32) string { return tables.StringTable().At(int(index)) }
	attribute := func(indices []int32, name string) string {
		for _, index := range indices {
			if entry := tables.AttributeTable().At(int(index)); text(entry.KeyStrindex()) == name {
				return entry.Value().AsString()
			}
		}
		return ""
	}
	typeName := func(kind pprofile.ValueType) string {
		return text(kind.TypeStrindex()) + "/" + text(kind.UnitStrindex())
	}
	decoded := profile{
		Protocol: "otlp", ID: message.ProfileID().String(), Labels: labels, Period: message.Period(),
		Type: typeName(message.SampleType()) + " " + typeName(message.PeriodType()), Stacks: map[string]int64{},
	}
	for _, mapping := range tables.MappingTable().All() {
		decoded.BuildIDs = append(decoded.BuildIDs, attribute(mapping.AttributeIndices().AsRaw(), "process.executable.build_id.gnu"))
	}
	for _, sample := range message.Samples().All() {
		var names []string
		for _, index := range tables.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
			location := tables.LocationTable().At(int(index))
			for _, line := range location.Lines().All() {
				names = append(names, text(tables.FunctionTable().At(int(line.FunctionIndex())).NameStrindex()))
			}
			if location.Lines().Len() == 0 {
				names = append(names, unnamed(text(tables.MappingTable().At(int(location.MappingIndex())).FilenameStrindex()), location.Address()))
			}
		}
		decoded.add(append(names, attribute(sample.AttributeIndices().AsRaw(), "process.executable.name")), sample.Values().At(0))
	}
	return decoded
}

// unnamed writes a frame without a name as folded stacks do.
func unnamed(file string, address uint64) string {
	switch file {
	case "":
		return "[unknown]"
	case "[kernel]":
		return file
	}
	return fmt.Sprintf("%s+%#x", path.Base(file), address)
}
