package main

import (
	"context"
	"errors"
	"fmt"
	"path"

	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// consume is the pipeline behind the Collector's receiver.
func (b *backend) consume(_ context.Context, profiles pprofile.Profiles) error {
	if !startsWithZeros(profiles.Dictionary()) {
		return consumererror.NewPermanent(errors.New("each table of the dictionary must start with its zero value"))
	}
	for _, resource := range profiles.ResourceProfiles().All() {
		labels := map[string]string{}
		for name, value := range resource.Resource().Attributes().All() {
			labels[name] = value.AsString()
		}
		for _, scope := range resource.ScopeProfiles().All() {
			for _, message := range scope.Profiles().All() {
				if err := b.store(fromOTLP(message, profiles.Dictionary(), labels)); err != nil {
					return status.Error(codes.ResourceExhausted, err.Error())
				}
			}
		}
	}
	return nil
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
	attributes := func(indices pcommon.Int32Slice) map[string]string {
		values := map[string]string{}
		for _, index := range indices.All() {
			entry := tables.AttributeTable().At(int(index))
			values[text(entry.KeyStrindex())] = entry.Value().AsString()
		}
		return values
	}
	typeName := func(kind pprofile.ValueType) string {
		return text(kind.TypeStrindex()) + "/" + text(kind.UnitStrindex())
	}
	decoded := profile{
		Protocol: "otlp", ID: message.ProfileID().String(), Labels: labels, Period: message.Period(),
		Type:      typeName(message.SampleType()) + " " + typeName(message.PeriodType()),
		timeNanos: int64(message.Time()),
	}
	for _, mapping := range tables.MappingTable().All() {
		decoded.BuildIDs = append(decoded.BuildIDs, attributes(mapping.AttributeIndices())["process.executable.build_id.gnu"])
	}
	for _, sample := range message.Samples().All() {
		var stack []frame
		for _, index := range tables.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
			location := tables.LocationTable().At(int(index))
			var names frame
			for _, line := range location.Lines().All() {
				names = append(names, text(tables.FunctionTable().At(int(line.FunctionIndex())).NameStrindex()))
			}
			if len(names) == 0 && location.Address() != 0 {
				names = frame{unnamed(text(tables.MappingTable().At(int(location.MappingIndex())).FilenameStrindex()), location.Address())}
			}
			stack = append(stack, names)
		}
		labels := attributes(sample.AttributeIndices())
		if link := tables.LinkTable().At(int(sample.LinkIndex())); !link.TraceID().IsEmpty() {
			labels["link"] = link.TraceID().String() + "/" + link.SpanID().String()
		}
		decoded.samples = append(decoded.samples, decodedSample{stack, labels, sample.Values().At(0)})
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
